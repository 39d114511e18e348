"""Whether vmap can serve a whole batch with one call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from opwright.frameworks.common.gradient import primal_ops
from opwright.frameworks.common.operator import Operator, map_tensors
from opwright.frameworks.common.sharding import (
    PARTIAL,
    Call,
    Split,
    placed_tensors,
    with_local_attributes,
)
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Op, Param
from opwright.schema.split import BATCH, can_split, depends_on_batch_rank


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


def inherits_batch(operator: Operator) -> bool:
    """False for a gradient op or a jvp op whose forward op could not take a whole batch."""
    return all(
        can_split(primal, BATCH) and not primal.infer and not depends_on_batch_rank(primal)
        for primal in primal_ops(operator)
    )


class Folding:
    """One call for a whole batch, which is folded into a split size as its outer part."""

    def __init__(self, call: Call, split: Split, count: int, moveaxis: Callable[..., Any]) -> None:
        self._op = call.op
        self.shapes = call.solution.shapes  # of one case's results
        self._split = split
        self._count = count
        self._moveaxis = moveaxis

    def arguments(self, args: Sequence[Any], fold: Callable[[Param, Any, int | None], Any]) -> Any:
        """`fold(arg, tensor, axis)` gives each tensor, for which an axis of None means unsplit."""
        op = self._op
        places = (place for _, _, place in placed_tensors(op.args, args, self._split.args))

        def folded(arg: Param, tensor: Any) -> Any:
            place = next(places)
            return fold(arg, tensor, place if isinstance(place, int) else None)

        lengths = [(self._split, self._count * self._split.size)]
        return with_local_attributes(op, map_tensors(folded, op.args, args), lengths)

    def folded(self, tensor: Any, axis: int) -> Any:
        """`tensor` has the batch first, and `axis` counts without it."""
        shape = list(tensor.shape[1:])
        shape[axis] *= self._count
        return self._moveaxis(tensor, 0, axis).reshape(shape)

    def unfolded(self, tensor: Any, axis: int) -> Any:
        """The tensor with the batch first again."""
        shape = list(tensor.shape)
        shape[axis : axis + 1] = self._count, self._split.size
        return self._moveaxis(tensor.reshape(shape), axis, 0)

    def results(self, results: Sequence[Any]) -> list[Any]:
        """Each with the batch first. One that is absent is None."""
        op = self._op
        placed = placed_tensors(op.results, results, self._split.results)
        axes = (place for _, _, place in placed if isinstance(place, int))
        return map_tensors(lambda _, tensor: self.unfolded(tensor, next(axes)), op.results, results)


def find_folding(
    operator: Operator,
    args: Sequence[Any],
    info: Callable[[Any], TensorInfo],
    is_mapped: Callable[[Any], bool],
    count: int,
    moveaxis: Callable[..., Any],
) -> Folding | None:
    """A split that every mapped tensor and every result has. `info` describes one case's tensor."""
    op = operator.op
    call = Call(operator, args, info)
    for split in call.splits:
        arg_places = placed_tensors(op.args, args, split.args)
        result_places = placed_tensors(op.results, call.solution.shapes, split.results)
        if (
            all(isinstance(place, int) for _, tensor, place in arg_places if is_mapped(tensor))
            and not any(place is PARTIAL for _, _, place in result_places)
            and call.allows([(split, count * split.size)])
        ):
            return Folding(call, split, count, moveaxis)
    return None
