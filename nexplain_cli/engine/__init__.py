"""The network and its derivatives."""
