"""The command line. Modules here import NumPy, YAML and rich only once a command runs."""
