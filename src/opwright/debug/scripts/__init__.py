"""The folder that a debugger puts on its own Python's path."""
