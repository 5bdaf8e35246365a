"""Hugging Face models, from a folder or from the hub."""
