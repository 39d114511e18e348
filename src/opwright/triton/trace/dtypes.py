"""The objects that a launcher names dtypes with: its framework's if it has one, or Triton's."""

from __future__ import annotations

import sys
from typing import Any

from opwright.schema.dtypes import DTYPES
from opwright.triton import compat
from opwright.triton.trace.path import Untraceable

_SHORT_NAMES = {
    "bool": "u1",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}
_NOT_IN_TRITON = ("complex64", "complex128", "float8_e8m0fnu", "float4_e2m1fn_x2")
_PREFIXES = {"int": "i", "uint": "u", "float": "fp"}
_imported: list[str] = []


def triton_name(dtype: str) -> str:
    """As in a kernel's signature."""
    about = DTYPES[dtype]
    if dtype in _NOT_IN_TRITON:
        advice = "Remove it from the op's types." if about.bytes > 1 else "View it as uint8."
        raise Untraceable(f"Triton has no {dtype}. {advice}")
    return _SHORT_NAMES.get(dtype) or f"{_PREFIXES[about.kind]}{8 * about.bytes}"


def framework() -> str | None:
    """The one that launchers are written for: the first that their file has imported."""
    return _imported[0] if _imported else None


def note_import(name: str) -> None:
    _imported.append(name)


def dtype_object(dtype: str) -> Any:
    if name := framework():
        return getattr(sys.modules[name], dtype)
    return compat.dtype_named(triton_name(dtype))


def is_dtype(value: object) -> bool:
    return type(value).__name__ == "dtype"


def name_of(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.").removeprefix("paddle.")
    for known in DTYPES:
        if name == known or (
            known not in _NOT_IN_TRITON and name == str(compat.dtype_named(triton_name(known)))
        ):
            return known
    if isinstance(dtype, type) and dtype.__name__ in ("bool", "int", "float"):
        return {"bool": "bool", "int": "int64", "float": "float64"}[dtype.__name__]
    raise Untraceable(f"opwright has no dtype {dtype!r}. Use one of: {', '.join(DTYPES)}.")


def rank(dtype: str) -> int:
    """Signed and unsigned integers count as one kind."""
    return {"bool": 0, "float": 2}.get(DTYPES[dtype].kind, 1)


def promoted(a: str, b: str) -> str:
    if a == b or rank(a) != rank(b):
        return max(a, b, key=rank)
    if {a, b} == {"float16", "bfloat16"}:
        return "float32"
    if DTYPES[a].kind != DTYPES[b].kind or DTYPES[a].bytes == DTYPES[b].bytes:
        raise Untraceable(f"arithmetic on {a} and {b} cannot be traced. Convert one with .to().")
    return max(a, b, key=lambda dtype: DTYPES[dtype].bytes)


def dtype_of_number(value: Any) -> str:
    return "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float32"
