"""Sharding trusts each split, so a call in two parts must give what the whole call gives."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opwright.errors import ArgumentError
from opwright.frameworks.common.gradient import is_derivative
from opwright.frameworks.common.operator import Operator, map_tensors, tensors_of
from opwright.frameworks.common.sharding import (
    Call,
    Place,
    Split,
    placed_tensors,
    with_local_attributes,
)
from opwright.schema.model import Op, Param
from opwright.schema.split import BATCH
from opwright.testing import arrays
from opwright.testing.compare import changed_params, first_difference, tolerance
from opwright.testing.outcome import Failed
from opwright.testing.promises.batch import Runner

_MOST_CUTS_TRIED = 32
# A sum in two parts is rounded otherwise than the whole. An untrue split is off by far more.
_LEAST_SUM_TOLERANCE = 1e-3


def check_splits(
    operator: Operator,
    args: Sequence[Any],
    values: list[Any],
    run: Runner,
    checked: Collection[str] = (),
) -> None:
    """Of a run's axes it cuts the longest. `checked` has the names that need no check."""
    call = Call(operator, args, arrays.info_of)
    longest = {split.name: split for split in sorted(call.splits, key=lambda split: split.size)}
    for name, split in longest.items():
        if name not in checked:
            _check(call, args, values, run, split)


def _check(call: Call, args: Sequence[Any], whole: list[Any], run: Runner, split: Split) -> None:
    operator = call.operator
    op = call.op
    cuts = sorted(range(1, split.size), key=lambda cut: abs(2 * cut - split.size))
    for cut in cuts[:_MOST_CUTS_TRIED]:
        if not all(call.allows([(split, length)]) for length in (cut, split.size - cut)):
            continue
        parts = [_part(op, args, split, 0, cut), _part(op, args, split, cut, split.size)]
        if not all(_is_accepted(operator, part) for part in parts):  # their strides count too
            continue
        joined = _joined(op, split, [run(part) for part in parts], whole)
        if difference := first_difference(op, joined, whole, "the whole call"):
            raise Failed(
                "wrong when split",
                f"with '{split.name}' cut into {cut} and {split.size - cut}, {difference}. "
                + _advice(operator, split.name),
            )
        return


def _advice(operator: Operator, name: str) -> str:
    remedy = "write '*shape' for '...'" if name == BATCH else f"remove '{name}' from 'split'"
    if is_derivative(operator) and name not in operator.op.split:
        return (
            "It is split as its forward op is, and the gradient of what all cases share is added "
            f"up over the parts. Correct the kernel, or in the forward op {remedy}."
        )
    return f"Sharding and vmap trust that its cases do not affect each other. If they do, {remedy}."


def _part(op: Op, args: Sequence[Any], split: Split, start: int, stop: int) -> list[Any]:
    places = (place for _, _, place in placed_tensors(op.args, args, split.args))

    def sliced(_: Param, tensor: Any) -> Any:
        place = next(places)
        return np.take(tensor, range(start, stop), place) if isinstance(place, int) else tensor

    return with_local_attributes(op, map_tensors(sliced, op.args, args), [(split, stop - start)])


def _is_accepted(operator: Operator, args: Sequence[Any]) -> bool:
    try:
        Call(operator, args, arrays.info_of)
    except ArgumentError:
        return False
    return True


def _joined(op: Op, split: Split, parts: Sequence[list[Any]], whole: list[Any]) -> list[Any]:
    params = changed_params(op)
    written = [place for arg, place in zip(op.args, split.args, strict=True) if arg.mut]
    placed = placed_tensors(params, whole, [*written, *split.results])
    places = (place for _, _, place in placed)
    columns = [[tensor for _, tensor in tensors_of(params, part)] for part in parts]
    pieces = zip(*columns, strict=True)
    return map_tensors(lambda _, tensor: _join(next(pieces), next(places), tensor), params, whole)


def _join(pieces: Sequence[Any], place: Place, whole: Any) -> Any:
    """A sum is given the whole's value wherever it is near enough to that."""
    if isinstance(place, int):
        return np.concatenate(pieces, place)
    if not arrays.is_inexact(whole):
        return sum(pieces)
    with np.errstate(all="ignore"):
        terms = [arrays.widened(piece) for piece in pieces]
        total = sum(terms)
        magnitude = np.asarray(sum(map(np.abs, terms)))
        share = max(tolerance(whole.dtype), _LEAST_SUM_TOLERANCE)
        allowed = share * (magnitude + magnitude.sum() / max(magnitude.size, 1))
        is_far = np.abs(total - arrays.widened(whole)) > allowed  # false where a term overflows
        return np.where(is_far, total, arrays.widened(whole)).astype(whole.dtype)
