"""Ops whose gradients are derived."""
