"""Training rows that are near in a representation."""
