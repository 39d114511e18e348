"""A declaration in the form that native/call/declaration.cc reads."""

from __future__ import annotations

import sys
from types import SimpleNamespace

from opwright.frameworks.common.elementwise import is_elementwise
from opwright.schema.model import Op
from opwright.schema.plan import lower
from opwright.schema.signature import signature


def make_plan(op: Op, ignores_shapes: bool = False) -> SimpleNamespace:
    """The call core's plan, and what it takes to bind a call from Python."""
    return SimpleNamespace(
        core=lower(op),
        signature=signature(op),
        positional_count=op.positional_count,
        elementwise=is_elementwise(op),
        ignores_shapes=ignores_shapes,
        out_keyword=op.out_keyword,
        keywords=tuple((sys.intern(name), place) for name, place in keywords(op).items()),
        defaults=tuple((slot, arg.default) for slot, arg in enumerate(op.args) if arg.has_default),
    )


def keywords(op: Op) -> dict[str, int]:
    """Every keyword that the op takes, and its place among the arguments, `out=` and `device=`.

    An older name of a result has a place after those.
    """
    names = [*(arg.name for arg in op.args), op.out_keyword, op.device_keyword]
    places = {name: place for place, name in enumerate(names) if name}
    results = {result.name: place for place, result in enumerate(op.results, len(names))}
    return places | {alias: (places | results)[name] for alias, name in op.aliases}
