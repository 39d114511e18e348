"""Ops with hand-written gradients and tangents, for the tests."""
