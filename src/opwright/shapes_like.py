"""The `infer` functions of derived ops that return lists. Built wheels name them.

`arguments_0_2` gives two results the shapes of the arguments 0 and 2.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

_PREFIX = "arguments"


def function_for(places: Iterable[int]) -> str:
    return f"{__name__}:{'_'.join([_PREFIX, *map(str, places)])}"


def __getattr__(name: str) -> Callable[..., object]:
    if not re.fullmatch(rf"{_PREFIX}(_[0-9]+)+", name):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    places = [int(place) for place in name.split("_")[1:]]
    if len(places) == 1:
        return lambda *shapes: shapes[places[0]]
    return lambda *shapes: [shapes[place] for place in places]
