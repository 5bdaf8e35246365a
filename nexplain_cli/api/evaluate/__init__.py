"""`evaluate`: the methods, measured."""
