"""What changed between two models, two sets of rows, or both."""
