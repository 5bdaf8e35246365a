"""Every option, declared once. Flags, keywords, config files and check files derive from these declarations.

The command line's help imports this package, so it imports nothing heavy.
"""
