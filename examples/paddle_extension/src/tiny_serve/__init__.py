"""A package with its own Python around its ops."""
