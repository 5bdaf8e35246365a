"""What every command works with: its options, its model and its sources of rows."""
