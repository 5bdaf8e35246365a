"""A module per file format, each giving a model or rows."""
