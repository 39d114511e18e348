"""Wheels and source archives."""
