"""Checks a gradient op's results against finite differences of its forward op."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from opwright.frameworks.common.operator import Operator, tensors_in
from opwright.schema.model import Kind, Param
from opwright.testing.arrays import entries, is_inexact
from opwright.testing.compare import position, tolerance
from opwright.testing.gradients.evidence import Claim, Evidence, Measurements
from opwright.testing.gradients.sampling import (
    allowance,
    dense_places,
    resolution,
    sampled_elements,
)
from opwright.testing.gradients.weighted_sum import Direction, Group, WeightedSum, dense
from opwright.testing.outcome import Checked, Elements, Failed

_SAMPLED_NONZERO = 4  # more elements, of a gradient that is mostly zero


def check(
    forward: Operator,
    args: Sequence[Any],
    backward_args: Sequence[Any],
    results: Sequence[Any],
    make_sum: Callable[[], WeightedSum],
    measured: Measurements,
) -> Checked:
    """`args` are the forward op's, and `results` the gradient op's."""
    reused_seconds = measured.seconds
    rounding = functools.partial(resolution, forward.gradient, args, backward_args)
    evidence = Evidence(make_sum, measured, rounding)
    agreed = collections.Counter[Elements]()
    unmeasured = collections.Counter[Elements]()
    for slot in forward.gradient.wiring.gradients:
        name = _gradient_of(forward, slot).name
        for member, tensor in enumerate(tensors_in(forward.op.args[slot], args[slot])):
            if not is_inexact(tensor) or not entries(tensor).size:
                continue
            gradient = forward.gradient.of_argument(slot, member, results, tensor.shape)
            for claim, is_sampled in _claims(evidence, slot, member, tensor, gradient):
                finding = evidence.about(claim)
                if finding and not finding.agrees:
                    raise _wrong_gradient(forward, tensor, claim, finding.slope)
                if is_sampled:  # a search is drawn to jumps, so its elements would skew the counts
                    counts = agreed if finding else unmeasured
                    counts[Elements(name, are_zero=claim.value == 0)] += 1
    return Checked(bool(agreed), agreed, unmeasured, reused_seconds)


def _claims(
    evidence: Evidence, slot: int, member: int, tensor: Any, gradient: Any
) -> Iterator[tuple[Claim, bool]]:
    """What a gradient says at each element to check, and whether that is one of the sample."""
    values = dense(gradient).ravel()[dense_places(tensor)]
    units = (1, 1j) if np.iscomplexobj(entries(tensor)) else (1,)

    def directions(elements: Iterable[int]) -> list[Direction]:
        return [Direction(slot, member, element, unit) for element in elements for unit in units]

    sampled = sampled_elements(values.size)
    nonzero = [element for element in _nonzero_elements(values) if element not in sampled]
    share, least = allowance(evidence, tolerance(gradient.dtype), directions(sampled))
    for along in directions([*sampled, *nonzero]):
        yield Claim(along, float(_part(values[along.element], along.unit)), share, least), True
    for unit in units:
        zeros = np.setdiff1d(np.flatnonzero(_part(values, unit) == 0), [*sampled, *nonzero])
        if zeros.size:
            for along in evidence.suspects(Group(slot, member, zeros, unit), least):
                yield Claim(along, 0, share, least), False


def _part(values: Any, unit: complex) -> Any:
    return values.real if unit == 1 else values.imag


def _nonzero_elements(values: Any) -> list[int]:
    """Some, if they are so few that a sample would miss them, as in the gradient of a maximum."""
    nonzero = np.flatnonzero(values)
    if nonzero.size > values.size // 4:
        return []
    chosen: list[int] = np.random.default_rng(values.size).permutation(nonzero).tolist()
    return chosen[:_SAMPLED_NONZERO]


def _gradient_of(forward: Operator, slot: int) -> Param:
    """The gradient op's result for one of the forward op's arguments."""
    assert forward.gradient.backward
    return forward.gradient.backward.op.results[forward.gradient.wiring.gradients[slot]]


def _wrong_gradient(forward: Operator, tensor: Any, claim: Claim, slope: float) -> Failed:
    along = claim.along
    backward = forward.op.backward
    result = _gradient_of(forward, along.slot)
    member = f"[{along.member}]" if result.kind is Kind.TENSORS else ""
    at = position(dense_places(tensor)[along.element], tensor.shape)
    part = "" if along.unit == 1 else ".imag"
    return Failed(
        "wrong gradient",
        f"{result.name}{member}{at}{part} is {claim.value:.6g}, and finite differences of "
        f"{forward.op.name} give {slope:.6g}. If it is not meant to be the derivative, "
        f"write {backward} and {backward}_check in reference.py",
    )
