"""`report`: the other commands' results, gathered for one page."""
