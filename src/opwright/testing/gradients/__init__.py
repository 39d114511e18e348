"""Holds gradient ops and jvp ops to finite differences of their forward ops."""
