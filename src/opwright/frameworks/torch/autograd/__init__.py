"""Gradients and tangents of ops in torch."""
