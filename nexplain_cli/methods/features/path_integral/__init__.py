"""The mean gradient along straight paths."""
