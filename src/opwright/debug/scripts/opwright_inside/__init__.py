"""Runs inside gdb and lldb, whose Python may be older and has no opwright."""
