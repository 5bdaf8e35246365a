"""The curvature of the loss, and its inverse."""
