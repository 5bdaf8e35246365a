"""The least change to a row that reaches a goal."""
