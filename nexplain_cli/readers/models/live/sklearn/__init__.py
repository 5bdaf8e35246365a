"""A fitted scikit-learn estimator, read from its own attributes."""
