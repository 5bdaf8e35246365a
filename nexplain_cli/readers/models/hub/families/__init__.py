"""A file for each family of architectures, and a row for it in `reader.FAMILIES`."""
