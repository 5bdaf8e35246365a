"""Training rows that change a loss."""
