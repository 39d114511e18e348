"""An op's Python signature as text."""

from __future__ import annotations

import math
from collections.abc import Mapping

from opwright.schema.model import Default, Op


def literal(value: Default) -> str:
    """A default in the ASCII form that `inspect.signature` can read back."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return "..." if math.isnan(value) else repr(value).replace("inf", "1e999")
    return ascii(value)


def signature(op: Op, annotations: Mapping[str, str] | None = None) -> str:
    """Such as `rms_norm(x, weight, eps=1e-06, *, out=None)`."""

    def parameter(name: str, default: str | None) -> str:
        written = f"{name}: {annotations[name]}" if annotations else name
        equals = " = " if annotations else "="
        return written if default is None else written + equals + default

    parameters = [
        parameter(arg.name, literal(arg.default) if arg.has_default else None) for arg in op.args
    ]
    keywords = [parameter(name, "None") for name in (op.out_keyword, op.device_keyword) if name]
    if keywords or op.has_keyword_only:
        parameters.insert(op.positional_count, "*")
    parameters += keywords
    return f"{op.name}({', '.join(parameters)})"
