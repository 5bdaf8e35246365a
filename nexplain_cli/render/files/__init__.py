"""Results as CSV, Parquet and JSON."""
