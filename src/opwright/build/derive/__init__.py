"""`backward: auto`. docs/internals.md says how the parts work together."""
