"""From raw rows to the values that a network takes."""
