"""A user's project on disk: its settings, declarations, kernel sources and Python."""
