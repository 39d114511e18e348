"""The sizes along which an op's cases are independent: a leading `...`, and those in `split`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opwright.errors import choices
from opwright.schema.model import Dim, Op, Param
from opwright.schema.samples import expressions

BATCH = "..."

_AXIS = re.compile(r"(^|_)(ax[ie]s|dims?)$")


def depends_on_batch_rank(op: Op) -> bool:
    """Whether the op would see a new leading size, or count axes from it."""
    for param in op.args + op.results:
        if any(item.name == BATCH for item in param.shape[1:]):
            return True
    if any(BATCH in expression.names() for expression in expressions(op)):
        return True
    return any(_AXIS.search(arg.name) for arg in op.args if not arg.tensor)


def positions_of(name: str, param: Param) -> list[int]:
    """Where a size or a run stands by itself in a declared shape."""
    return [
        position
        for position, item in enumerate(param.shape)
        if item.kind in (Dim.SIZE, Dim.RUN) and item.name == name
    ]


def can_split(op: Op, name: str) -> bool:
    return next(_obstacles(op, name), None) is None


def split_faults(op: Op) -> Iterator[str]:
    """The first reason why each size in `split` cannot be split."""
    for name in op.split:
        if name not in op.argument_sizes:
            hint = choices(name, op.argument_sizes) or "Name a size in an argument's shape."
            yield f"'split' lists '{name}', which no argument has. {hint}"
        elif obstacle := next(_obstacles(op, name), None):
            yield f"'split' lists '{name}', but {obstacle}"


def _obstacles(op: Op, name: str) -> Iterator[str]:
    remove = f"Remove '{name}' from 'split'."
    if op.effects:
        yield "the op has effects, which each part would repeat. Remove 'split'."
    for param in op.args + op.results:
        for item in param.shape:
            if item.expr is not None and name in item.expr.names():
                yield (
                    f"'{param.name}' has it inside '{item.text}', where a part of it need not be a "
                    f"slice. Give '{name}' an axis of its own, or remove it from 'split'."
                )
        count = len(positions_of(name, param))
        if count > 1:
            yield f"'{param.name}' has it twice, and a tensor is split along one axis. {remove}"
        if count and param.csr:
            yield f"'{param.name}' is sparse, and is never split. {remove}"
        if param.condition and name in param.condition.expr.names():
            yield f"it decides whether '{param.name}' is returned, so parts could differ. {remove}"
    for result in op.results:
        if result.dynamic:
            yield f"a size of '{result.name}' depends on data, so parts could differ. {remove}"
        if not positions_of(name, result):
            yield (
                f"the result '{result.name}' ({result.text}) lacks it, so the parts' results "
                f"could not be joined. {remove} A gradient op is split as its forward op is, "
                "and needs no 'split'."
            )
    for arg in op.args:
        if arg.mut and not positions_of(name, arg):
            yield f"'{arg.name}' is written in place and lacks it, so parts would collide. {remove}"
