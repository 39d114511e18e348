"""vmap trusts a leading `...`, so a case alone must give what it gives in a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opwright.frameworks.common.batching import has_batch, takes_whole_batch
from opwright.frameworks.common.operator import map_tensors, tensors_of
from opwright.schema.model import Op, Param
from opwright.testing.compare import changed_params, first_difference
from opwright.testing.outcome import Failed

# From a call's arguments to its values: those of its `mut` arguments, and then its results.
Runner = Callable[[Sequence[Any]], list[Any]]


def check_batch(op: Op, args: Sequence[Any], values: list[Any], run: Runner) -> bool:
    """False if this call cannot show it."""
    batched = [(arg, tensor) for arg, tensor in tensors_of(op.args, args) if has_batch(arg)]
    if not batched or not takes_whole_batch(op, {arg.name for arg, _ in batched}):
        return False
    arg, tensor = batched[0]
    if any(item.is_run for item in arg.shape[1:]):
        return False  # nothing says how much of its shape is the batch
    if tensor.ndim < len(arg.shape) or tensor.shape[0] < 2:
        return False  # this call has no batch

    def first(param: Param, array: Any) -> Any:
        return array[0, ...] if has_batch(param) else array

    alone = run(map_tensors(first, op.args, args))
    together = map_tensors(first, changed_params(op), values)
    if difference := first_difference(op, alone, together, "the whole batch"):
        raise Failed(
            "wrong under vmap",
            f"for the first case alone, {difference}. A leading '...' promises vmap that cases "
            "do not affect each other. If they do, write '*shape'.",
        )
    return True
