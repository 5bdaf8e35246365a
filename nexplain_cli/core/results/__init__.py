"""What each command gives, as plain data."""
