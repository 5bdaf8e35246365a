"""What a user would write with other libraries in place of a command."""
