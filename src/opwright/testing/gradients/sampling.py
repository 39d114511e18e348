"""Which elements the differences are taken at, and how closely a derivative must follow them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import tensors_in, tensors_of
from opwright.schema.wiring import Source, output_slots
from opwright.testing.arrays import entries, epsilon, is_inexact, is_sparse, widened
from opwright.testing.gradients.evidence import LEAST_SIZE, Evidence
from opwright.testing.gradients.weighted_sum import Direction

_SAMPLED = 12  # elements of a larger tensor
_MASK_RATIO = 1000  # a value this much larger than an element is taken for a mask, as -1e9 is


def resolution(
    gradient: Gradient, args: Sequence[Any], backward_args: Sequence[Any], along: Direction
) -> float:
    """A unit in the last place of the largest argument or saved output, in the narrowest dtype.

    Masks do not count. So long a step leaves any curve, and would excuse every wrong gradient.
    """
    own = tensors_in(gradient.op.args[along.slot], args[along.slot])[along.member]
    mask_size = _MASK_RATIO * (abs(complex(entries(own).flat[along.element])) + 1)
    tensors = [tensor for _, tensor in tensors_of(gradient.op.args, args)]
    for (source, slot), value in zip(gradient.wiring.wires, backward_args, strict=True):
        if source is Source.VALUE and slot in output_slots(gradient.op):
            tensors += tensors_in(gradient.params[slot], value)
    tensors = list(filter(is_inexact, tensors))
    largest = 0.0
    for tensor in tensors:
        sizes = np.abs(widened(entries(tensor)))
        largest = max(largest, float(sizes.max(initial=0, where=sizes < mask_size)))
    return largest * max((epsilon(tensor.dtype) for tensor in tensors), default=0)


def allowance(
    evidence: Evidence, tolerance: float, directions: Sequence[Direction]
) -> tuple[float, float]:
    """The share of a slope by which a claim about one of these may be off, and how much more."""
    firsts = (next(evidence.straight_slopes(along), None) for along in directions)
    sizes = [abs(slope.value) for _, slope in filter(None, firsts)]
    mean_slope = float(np.mean(sizes)) if sizes else 0
    share = 2 * tolerance + evidence.precision.error
    return share, share * (mean_slope + LEAST_SIZE)


def sampled_elements(size: int) -> Sequence[int]:
    if size <= _SAMPLED:
        return range(size)
    # Faults gather at the ends, so half are there.
    anywhere = np.random.default_rng(size).integers(0, size, _SAMPLED // 2).tolist()
    return sorted({0, 1, *anywhere, *range(size - 4, size)})


def dense_places(tensor: Any) -> Any:
    """For each of a tensor's entries, its number among those of its dense form."""
    if not is_sparse(tensor):
        return np.arange(tensor.size)
    rows = np.repeat(np.arange(tensor.shape[0]), np.diff(tensor.indptr))
    return rows * tensor.shape[1] + tensor.indices
