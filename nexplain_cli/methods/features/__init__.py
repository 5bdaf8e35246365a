"""`feature-importance`: a module per method, over one description of the problem."""
