"""The data that readers, methods and renderers hand to each other."""
