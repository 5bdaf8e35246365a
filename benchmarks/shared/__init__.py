"""Data, models and plumbing that several benchmarks use."""
