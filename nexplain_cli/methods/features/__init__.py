"""`feature-importance`: its methods, and the baselines that they start from."""
