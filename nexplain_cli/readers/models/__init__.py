"""A reader for each model format, and what they share."""
