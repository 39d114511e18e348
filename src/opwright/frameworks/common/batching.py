"""Whether vmap can serve a whole batch with one call."""

from __future__ import annotations

from collections.abc import Collection

from opwright.schema.model import Op, Param
from opwright.schema.split import depends_on_batch_rank as depends_on_batch_rank


def has_batch(param: Param) -> bool:
    """Whether its shape starts with `...`, which stands for cases that do not affect each other."""
    return bool(param.shape) and param.shape[0].name == "..."


def takes_whole_batch(op: Op, batched: Collection[str]) -> bool:
    """Whether one more leading size on each tensor that `has_batch` maps the op over `batched`."""
    if op.infer or op.effects or depends_on_batch_rank(op):
        return False
    return all(has_batch(result) and not result.dynamic for result in op.results) and all(
        has_batch(arg) for arg in op.args if arg.name in batched or arg.mut
    )
