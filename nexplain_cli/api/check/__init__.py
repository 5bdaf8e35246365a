"""`check`: a file of rules, judged."""
