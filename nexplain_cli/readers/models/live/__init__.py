"""Models that a program holds. A framework is imported only for an object that came from it."""
