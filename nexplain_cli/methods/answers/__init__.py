"""Explaining what a language model writes."""
