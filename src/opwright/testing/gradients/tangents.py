"""Checks a jvp op against finite differences of its forward op.

A tangent that is 1 at one element gives the slope along it, which is held to the same evidence as
a gradient. The op must also be linear, which carries that over to all other tangents.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import Operator, map_tensors, tensors_in
from opwright.schema.model import Kind, Param
from opwright.schema.wiring import Source
from opwright.testing.arrays import entries, is_inexact, widened, with_entries
from opwright.testing.compare import first_difference, position, tolerance
from opwright.testing.gradients.evidence import Claim, Evidence, Measurements
from opwright.testing.gradients.sampling import (
    allowance,
    dense_places,
    resolution,
    sampled_elements,
)
from opwright.testing.gradients.weighted_sum import Direction, WeightedSum, dense
from opwright.testing.outcome import Checked, Elements, Failed

_KIND = "wrong tangent"
_FACTOR = -0.5  # it takes no rounding


class JvpCall:
    """A call of a jvp op, which can be made again with other tangents."""

    def __init__(
        self,
        tangent: Gradient,
        args: Sequence[Any],
        run: Callable[[Operator, Sequence[Any]], list[Any]],
    ) -> None:
        assert tangent.backward
        self.tangent = tangent
        self.op = tangent.backward.op
        self.args = args
        self.run = functools.partial(run, tangent.backward)
        # For each of the forward op's slots that it takes a tangent of, which argument that is.
        self.positions = {
            slot: position
            for position, (source, slot) in enumerate(tangent.wiring.wires)
            if source is Source.GRADIENT and args[position] is not None
        }

    def with_tangents(self, change: Callable[[Any], Any]) -> list[Any]:
        """Its arguments, with `change` applied to the values of each floating tangent."""

        def changed(_: Param, tensor: Any) -> Any:
            if not is_inexact(tensor):
                return tensor
            return with_entries(tensor, np.asarray(change(entries(tensor)), tensor.dtype))

        args = list(self.args)
        for at in self.positions.values():
            (args[at],) = map_tensors(changed, [self.op.args[at]], [args[at]])
        return args

    def without_tangents(self) -> list[Any]:
        return self.with_tangents(lambda values: np.zeros(values.shape))

    def along(self, direction: Direction) -> list[Any]:
        """Its results when only one element has a tangent."""
        args = self.without_tangents()
        at = self.positions[direction.slot]
        tensor = tensors_in(self.op.args[at], args[at])[direction.member]
        entries(tensor).flat[direction.element] = direction.unit
        return self.run(args)


def check(
    call: JvpCall,
    args: Sequence[Any],
    results: Sequence[Any],
    weights: Mapping[int, Any],
    make_sum: Callable[[], WeightedSum],
    measured: Measurements,
) -> Checked:
    """`args` are the forward op's, and `results` the jvp op's. `weights` are those of the sum."""
    reused_seconds = measured.seconds
    rounding = functools.partial(resolution, call.tangent, args, call.args)
    evidence = Evidence(make_sum, measured, rounding)
    agreed = collections.Counter[Elements]()
    unmeasured = collections.Counter[Elements]()
    weighted = list(_with_weights(call.tangent, results, weights))
    widest_tolerance = max((tolerance(made.dtype) for made, _ in weighted), default=0)
    for slot, at in call.positions.items():
        for member, tensor in enumerate(tensors_in(call.tangent.params[slot], args[slot])):
            if not is_inexact(tensor) or not weighted:
                continue
            directions = _directions(slot, member, tensor)
            share, least = allowance(evidence, widest_tolerance, directions)
            for along in directions:
                value, size = _weighted_sum(call.tangent, call.along(along), weights)
                # Each term was rounded to its dtype, and the terms may cancel.
                claim = Claim(along, value, share, least + widest_tolerance * size)
                finding = evidence.about(claim)
                if finding and not finding.agrees:
                    raise _wrong_tangent(call, tensor, claim, finding.slope)
                counts = agreed if finding else unmeasured
                counts[Elements(call.op.args[at].name, are_zero=value == 0)] += 1
    _check_linear(call, results)
    _check_absent_tangents(call)
    return Checked(bool(agreed), agreed, unmeasured, reused_seconds)


def _directions(slot: int, member: int, tensor: Any) -> list[Direction]:
    units = (1, 1j) if np.iscomplexobj(entries(tensor)) else (1,)
    elements = sampled_elements(entries(tensor).size)
    return [Direction(slot, member, element, unit) for element in elements for unit in units]


def _with_weights(
    tangent: Gradient, results: Sequence[Any], weights: Mapping[int, Any]
) -> Iterator[tuple[Any, Any]]:
    """The tangent of each floating output, with that output's weights."""
    for slot, of_slot in weights.items():
        for member, weight in enumerate(tensors_in(tangent.params[slot], of_slot)):
            if is_inexact(weight):
                yield tangent.of_argument(slot, member, results, weight.shape), weight


def _weighted_sum(
    tangent: Gradient, results: Sequence[Any], weights: Mapping[int, Any]
) -> tuple[float, float]:
    """The sum, and the root of the sum of its terms' squares.

    Where the op is infinitely steep, even a tangent of zero gives NaN. Such terms are left out.
    """
    total = 0.0
    squares = 0.0
    with np.errstate(all="ignore"):
        for made, weight in _with_weights(tangent, results, weights):
            terms = (dense(made) * dense(weight).conj()).real
            finite = np.extract(np.isfinite(terms), terms)
            total += float(finite.sum())
            squares += float(np.square(finite).sum())
    return total, squares**0.5


def _check_linear(call: JvpCall, results: Sequence[Any]) -> None:
    def scaled(values: Any) -> Any:
        return widened(values) * _FACTOR

    def scaled_result(_: Param, tensor: Any) -> Any:
        return with_entries(tensor, scaled(entries(tensor))) if is_inexact(tensor) else tensor

    got = call.run(call.with_tangents(scaled))
    want = map_tensors(scaled_result, call.op.results, results)
    if difference := first_difference(call.op, got, want, "scaling its results"):
        raise Failed(
            _KIND,
            f"with its tangents scaled by {_FACTOR}, {difference}. A jvp op must be linear in them",
        )


def _check_absent_tangents(call: JvpCall) -> None:
    """The frameworks pass None for an optional tangent that is known to be zero."""
    if len(call.positions) < 2:
        return  # with no tangent at all, the op is not called
    zeros = call.without_tangents()
    for at in call.positions.values():
        arg = call.op.args[at]
        if not arg.optional:
            continue
        args = list(call.args)
        args[at] = zeros[at]
        want = call.run(args)
        args[at] = None
        if difference := first_difference(call.op, call.run(args), want, "a tangent of zeros"):
            raise Failed(
                _KIND, f"with {arg.name}=None, {difference}. An absent tangent stands for zeros"
            )


def _wrong_tangent(call: JvpCall, tensor: Any, claim: Claim, slope: float) -> Failed:
    along = claim.along
    arg = call.op.args[call.positions[along.slot]]
    member = f"[{along.member}]" if arg.kind is Kind.TENSORS else ""
    at = position(dense_places(tensor)[along.element], tensor.shape)
    name = call.op.name
    return Failed(
        _KIND,
        f"with {arg.name}{member}{at} = {along.unit} and zeros elsewhere, a weighted sum of its "
        f"results is {claim.value:.6g}, and finite differences of {call.tangent.op.name} give "
        f"{slope:.6g}. If it is not meant to be the derivative, write {name} and {name}_check in "
        "reference.py",
    )
