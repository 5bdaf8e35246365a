"""Pictures, drawn with matplotlib. Import these modules only after checking for that extra."""
