"""Speed, mostly beside other libraries on the same work."""
