"""How each method carries a multiplier back through each family of layers."""
