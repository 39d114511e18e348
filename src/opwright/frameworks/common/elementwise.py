"""Which ops give channels-last results for channels-last inputs.

native/call/layout.cc does that for real tensors. Fake ones must get the same strides from here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from opwright.frameworks.common.operator import Operator, tensors_of
from opwright.schema.dtypes import INEXACT
from opwright.schema.model import Kind, Op, Param
from opwright.schema.samples import expressions

# Any other attribute could be an axis, a seed, or a value for each channel.
_HARMLESS_ATTRIBUTES = (Kind.FLOAT, Kind.BOOL, Kind.STR, Kind.DTYPE)
_CHANNELS_LAST_RANKS = (4, 5)


def is_elementwise(op: Op) -> bool:
    """Whether the declaration leaves its kernel no way to care where an element lies."""
    if op.writes or op.effects or op.infer:
        return False
    if any("..." in expr.names() or expr.calls("stride") for expr in expressions(op)):
        return False
    if not op.results or not all(map(_has_only_cases, op.results)):
        return False
    return all(_has_only_cases(arg) or _is_shared_by_all_cases(op, arg) for arg in op.args)


@functools.cache
def keeps_layout(operator: Operator) -> bool:
    """A gradient op or a jvp op is elementwise only if its forward op is too."""
    from opwright.frameworks.common.gradient import primal_ops  # plain calls do not need it

    return is_elementwise(operator.op) and all(map(is_elementwise, primal_ops(operator)))


def _has_only_cases(param: Param) -> bool:
    """Whether it is a plain `T[...]`, each element of which is a case of its own."""
    tensor = param.tensor
    if tensor is None or param.kind is not Kind.TENSOR or tensor.strided or tensor.host:
        return False
    return [item.name for item in tensor.shape] == ["..."]


def _is_shared_by_all_cases(op: Op, arg: Param) -> bool:
    if arg.tensor is None:
        return arg.kind in _HARMLESS_ATTRIBUTES or arg.is_needed_mask
    return arg.kind is Kind.TENSOR and not arg.shape and op.possible_dtypes(arg) <= INEXACT


def result_strides(
    operator: Operator, args: Sequence[Any], holds: Callable[[Any], bool]
) -> list[Any] | None:
    """The strides of all the results of a valid call, or None if they are contiguous.

    The tensors have `shape` and `stride()`. Those may be symbols, and `holds` decides a comparison
    of them.
    """
    if not keeps_layout(operator):
        return None
    op = operator.op
    tensors = [tensor for arg, tensor in tensors_of(op.args, args) if _has_only_cases(arg)]
    if not tensors or len(tensors[0].shape) not in _CHANNELS_LAST_RANKS:
        return None
    shape = tensors[0].shape
    if any(holds(size == 0) for size in shape):
        return None
    rank = len(shape)
    contiguous = _dense_strides(shape, range(rank))
    channels_last = _dense_strides(shape, [0, *range(2, rank), 1])

    def lies_as(strides: Sequence[Any], wanted: Sequence[Any]) -> bool:
        axes = zip(shape, strides, wanted, strict=True)
        return all(holds(size == 1) or holds(stride == step) for size, stride, step in axes)

    for tensor in tensors:
        if lies_as(tensor.stride(), contiguous) or not lies_as(tensor.stride(), channels_last):
            return None
    return channels_last


def _dense_strides(shape: Sequence[Any], outermost_first: Sequence[int]) -> list[Any]:
    strides: list[Any] = [1] * len(shape)
    step = 1
    for axis in reversed(outermost_first):
        strides[axis] = step
        step = step * shape[axis]
    return strides
