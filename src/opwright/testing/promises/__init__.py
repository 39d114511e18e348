"""Checks what a declaration promises of its cases: a leading `...`, and `split`."""
