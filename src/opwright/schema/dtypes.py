"""The element types of tensors."""

from __future__ import annotations

from typing import NamedTuple

from opwright.errors import choices


class DType(NamedTuple):
    name: str
    cxx: str
    bytes: int
    compute: str


def _dtype(name: str, cxx: str, size: int, compute: str = "") -> tuple[str, DType]:
    return name, DType(name, cxx, size, compute or name)


# The call module numbers dtypes in this order: see native/dtype.h.
DTYPES = dict(
    [
        _dtype("bool", "bool", 1),
        *(_dtype(f"int{8 * n}", f"int{8 * n}_t", n) for n in (1, 2, 4, 8)),
        *(_dtype(f"uint{8 * n}", f"uint{8 * n}_t", n) for n in (1, 2, 4, 8)),
        _dtype("float16", "ow::float16", 2, "float32"),
        _dtype("bfloat16", "ow::bfloat16", 2, "float32"),
        _dtype("float32", "float", 4),
        _dtype("float64", "double", 8),
        _dtype("float8_e4m3fn", "ow::float8_e4m3fn", 1, "float32"),
        _dtype("float8_e5m2", "ow::float8_e5m2", 1, "float32"),
        _dtype("complex64", "ow::complex64", 8),
        _dtype("complex128", "ow::complex128", 16),
    ]
)
CSR_INDICES = ("int32", "int64")
# Those that can have a gradient.
INEXACT = frozenset(name for name in DTYPES if "float" in name or "complex" in name)
INDEX = {name: index for index, name in enumerate(DTYPES)}

_NICKNAMES = {
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "double": "float64",
    "fp64": "float64",
    "f64": "float64",
    "half": "float16",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "int": "int64",
    "long": "int64",
    "i64": "int64",
    "i32": "int32",
}


def suggest_dtype(word: str, variables: tuple[str, ...] = ()) -> str:
    """What to write in place of `word`, which is neither a dtype nor one of `variables`."""
    if meant := _NICKNAMES.get(word.lower()):
        return f"Did you mean '{meant}'?"
    return choices(word, [*variables, *DTYPES])
