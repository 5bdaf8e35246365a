"""Results that a command, or `save`, wrote as JSON."""
