"""The options that `bench` and `tune` share."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Sequence

from opwright.cli.arguments import UsageError, words_in
from opwright.errors import BuildError, choices
from opwright.schema.dtypes import DTYPES

_MOST_ELEMENTS = 1 << 29
_TIMES = re.compile(r"\s*[xX*\u00d7]\s*")


def sizes_in(lists: Sequence[str]) -> list[tuple[int, int]]:
    sizes = []
    for word in words_in([_TIMES.sub("x", text) for text in lists]):
        found = re.fullmatch(r"(?:([1-9][0-9]{0,9})x)?([1-9][0-9]{0,9})", word)
        if not found or int(found[1] or 1) * int(found[2]) > _MOST_ELEMENTS:
            raise UsageError(
                f"a size must be like 32x4096, with at most {_MOST_ELEMENTS} elements, got '{word}'"
            )
        sizes.append((int(found[1] or 1), int(found[2])))
    return sizes


def shape_in(text: str) -> dict[str, tuple[int, ...]]:
    sizes = {}
    for word in filter(None, map(str.strip, text.split(","))):
        name, _, value = (part.strip() for part in word.partition("="))
        run = _TIMES.split(value)
        if not name or name in sizes or not all(re.fullmatch(r"[0-9]{1,18}", size) for size in run):
            raise UsageError(f"--shape must be like n=32,d=4096, with each name once, got '{word}'")
        sizes[name.removeprefix("*")] = tuple(map(int, run))
    if not sizes:
        raise UsageError("--shape must be like n=32,d=4096, and is empty")
    return sizes


def dtypes_in(lists: Sequence[str] | None) -> list[str]:
    names = [name.lower() for name in words_in(lists)]
    for name in names:
        if name not in DTYPES:
            raise UsageError(f"there is no dtype '{name}'. {choices(name, DTYPES)}")
    return names


def need(module: str) -> None:
    if not importlib.util.find_spec(module):
        raise BuildError(f"This needs {module}: pip install {module}")
