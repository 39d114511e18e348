"""Ops with gradients, for the tests."""
