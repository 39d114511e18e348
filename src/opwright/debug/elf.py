"""The names in a library."""

from __future__ import annotations

import ctypes
import functools
import re
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

_PART = re.compile(r"L?([1-9][0-9]*)")


def strings_in(path: Path, section: str, holding: str) -> list[str]:
    """Those of a string table that hold some text."""
    with path.open("rb") as file:
        table: Any = ELFFile(file).get_section_by_name(section)
        data = table.data() if table else b""
    return [name for name in data.decode(errors="replace").split("\0") if holding in name]


def function_name(symbol: str) -> str | None:
    """The name that a mangled function was given in its source, without its namespace."""
    found = re.match(r"_Z(N)?", symbol)
    if not found or "." in symbol:  # a dot marks a piece that the optimiser split off
        return None
    name, at = None, found.end()
    while (part := _PART.match(symbol, at)) and (found[1] or name is None):
        at = part.end() + int(part[1])
        name = symbol[part.end() : at]
    return name


@functools.cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function


def demangled(symbol: str) -> str:
    text = _demangler()(symbol.encode(), None, None, None) if symbol.startswith("_Z") else None
    return text.decode(errors="replace") if text else symbol


def without_parameters(name: str, most: int = 70) -> str:
    """A demangled function without its result and parameters, and if long, its template's."""
    name = name.replace("(anonymous namespace)::", "").replace("operator()", "operator\0")
    for brackets in (r"\([^()]*\)( const)?", r"<[^<>]*>"):
        while (shorter := re.sub(brackets, "", name)) != name:
            name = shorter
        if len(name) <= most:
            break
    return re.sub(r"^(void|auto|int|bool) ", "", name).replace("\0", "()")
