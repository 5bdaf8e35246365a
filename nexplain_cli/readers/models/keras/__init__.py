"""Keras models: .keras archives and legacy .h5 files."""
