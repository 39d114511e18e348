"""Builds existing Paddle and torch sources, with the same targets and plan as declared ops."""
