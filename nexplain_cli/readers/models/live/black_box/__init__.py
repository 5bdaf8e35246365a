"""Any function of rows, as a model with one opaque layer."""
