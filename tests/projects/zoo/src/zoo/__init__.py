"""The project's own package, so its ops are in zoo.ops."""
