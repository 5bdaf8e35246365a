"""The rules of `check` and the measures of `evaluate`."""
