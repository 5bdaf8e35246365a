"""The what-if page: its files, its answers and its server."""
