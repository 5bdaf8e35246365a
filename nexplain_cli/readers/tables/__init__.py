"""Rows from files and from memory."""
