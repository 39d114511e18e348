"""opwright generates `native`, which picks its library as it is imported."""

from tiny_serve.ops.native import add_scalar_, squared_relu

__all__ = ["add_scalar_", "squared_relu"]
