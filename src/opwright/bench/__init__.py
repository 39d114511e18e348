"""Times a project's ops, for `opwright bench`."""
