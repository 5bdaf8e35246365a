"""The layers, a file to a family."""
