"""The standard operators, a family to a module. `catalogue.py`, one folder up, lists them."""
