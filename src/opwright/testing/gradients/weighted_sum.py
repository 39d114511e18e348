"""One number that stands for all of a call's results, and its slopes along single elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.frameworks.common.operator import map_tensors, tensors_in, tensors_of
from opwright.schema.dtypes import DTYPES, INEXACT
from opwright.schema.model import Kind, Op, Param
from opwright.testing.arrays import entries, is_inexact, widened, with_entries
from opwright.testing.gradients.slots import by_slot

Oracle = Callable[[Sequence[Any]], list[Any]]  # from arguments to `mut` arguments and results


class Direction(NamedTuple):
    """One element of an argument."""

    slot: int
    member: int  # of a list
    element: int
    unit: complex  # 1, or 1j for the imaginary part


class Group(NamedTuple):
    """Several elements of an argument."""

    slot: int
    member: int
    elements: Any  # an array of their numbers
    unit: complex


class Slope(NamedTuple):
    """The differences on the two sides of a point. Either is NaN where the sum is undefined."""

    ahead: float
    behind: float
    noise: float  # what rounding the results may have added

    @property
    def value(self) -> float:
        return (self.ahead + self.behind) / 2

    @property
    def is_flat(self) -> bool:
        return self.ahead == 0 and self.behind == 0

    @property
    def bend(self) -> float:
        """One kink within the step puts `value` no further than this from the derivative."""
        return abs(self.ahead - self.behind) / 2


class Precision(NamedTuple):
    steps: tuple[float, ...]  # the longest first
    error: float  # the method's own, as a share
    rounding: float


# No step is a multiple of the next, so a staircase cannot look like the same line at both.
_DOUBLE = Precision(steps=(1e-6, 1.37e-7, 1.9e-8, 2.6e-9), error=1e-5, rounding=2.0**-52)
_SINGLE = Precision(steps=(2**-7, 1.07e-3, 1.5e-4, 2e-5), error=1e-2, rounding=2.0**-23)


class _Side(NamedTuple):
    slope: float
    scale: float = 0  # the size of the terms that changed


def dense(tensor: Any) -> Any:
    return widened(tensor.toarray() if hasattr(tensor, "toarray") else tensor)


def _fit_single(outputs: Sequence[Any]) -> bool:
    with np.errstate(all="ignore"):
        nonzero = [values for values in outputs if np.any(values)]
        return bool(nonzero) and all(
            np.all(values == values.astype(np.complex64)) for values in nonzero
        )


def _beyond_single(_: Param, tensor: Any) -> Any:
    """With digits that float32 lacks. Zeros and ties stay."""
    if not is_inexact(tensor):
        return tensor
    return with_entries(tensor, np.asarray(entries(tensor) * (1 + 2.0**-30)))


class WeightedSum:
    """The sum of the results' elements, each times its weight, near one call's arguments."""

    def __init__(
        self, op: Op, oracle: Oracle, args: Sequence[Any], weights: Mapping[int, Any]
    ) -> None:
        """`args` are as wide as the oracle can take, and `weights` are the outputs' gradients."""
        self._op = op
        self._oracle = oracle
        self._args = args
        self._weights_by_slot = weights
        self._weights = [dense(tensor).conj() for tensor in self._tensors(weights)]
        self._outputs = self._tensors(by_slot(op, oracle(args)))
        self._centre = [dense(tensor) for tensor in self._outputs]

    def _tensors(self, outputs: Mapping[int, Any]) -> list[Any]:
        """Those of the outputs that have weights."""
        params = self._op.args + self._op.results
        tensors = []
        for slot in self._weights_by_slot:
            tensors += tensors_in(params[slot], outputs[slot])
        return tensors

    def _results(self, args: Sequence[Any]) -> list[Any]:
        return [dense(tensor) for tensor in self._tensors(by_slot(self._op, self._oracle(args)))]

    def precision(self) -> Precision:
        """That which the oracle computes in."""
        inputs = [tensor for _, tensor in tensors_of(self._op.args, self._args)]
        dtypes = {np.asarray(entries(tensor)).dtype.name for tensor in (*inputs, *self._outputs)}
        if any(DTYPES[dtype].real != "float64" for dtype in dtypes & INEXACT):
            return _SINGLE
        # A reference may compute in float32, and return float64.
        if not _fit_single(self._centre):
            return _DOUBLE
        # Or it may only select among arguments that were float32, as a maximum does.
        finer = map_tensors(_beyond_single, self._op.args, self._args)
        return _SINGLE if _fit_single(self._results(finer)) else _DOUBLE

    def _tensor_of(self, along: Direction | Group) -> Any:
        return tensors_in(self._op.args[along.slot], self._args[along.slot])[along.member]

    def slope(self, along: Direction, step: float, precision: Precision) -> Slope | None:
        """None if the element is too large to take so small a step."""
        with np.errstate(all="ignore"):
            ahead = self._side(along, step)
            behind = self._side(along, -step)
        if ahead is None or behind is None:
            return None
        noise = precision.rounding * max(ahead.scale, behind.scale) / step
        return Slope(ahead.slope, behind.slope, noise)

    def _side(self, along: Direction, step: float) -> _Side | None:
        tensor = self._tensor_of(along)
        values = np.array(entries(tensor), order="C")
        start = complex(values.flat[along.element])
        values.flat[along.element] += step * along.unit if np.iscomplexobj(values) else step
        distance = ((complex(values.flat[along.element]) - start) / along.unit).real
        if not abs(distance - step) <= abs(step) / 4:  # it may be NaN
            return None
        return self._moved_to(along, values, distance)

    def group_slopes(self, group: Group, step: float) -> list[float]:
        """Ahead and behind, with each element taking its own share of the step, from half to all.

        With equal shares, the slopes of an op such as softmax would cancel.
        """
        start = entries(self._tensor_of(group))
        shares = np.random.default_rng(start.size).uniform(0.5, 1, start.size)[group.elements]
        offsets = shares * group.unit if np.iscomplexobj(start) else shares
        slopes = []
        for distance in (step, -step):
            values = np.array(start, order="C")
            with np.errstate(all="ignore"):
                values.flat[group.elements] += distance * offsets
                slopes.append(self._moved_to(group, values, distance).slope)
        return slopes

    def _moved_to(self, along: Direction | Group, values: Any, distance: float) -> _Side:
        """The slope on the way to where that tensor has these values."""
        arg = self._op.args[along.slot]
        tensors = tensors_in(arg, self._args[along.slot])
        tensors[along.member] = with_entries(self._tensor_of(along), values)
        moved = list(self._args)
        moved[along.slot] = tensors if arg.kind is Kind.TENSORS else tensors[0]

        rise = 0.0
        changed = 0.0
        largest = 0.0
        results = self._results(moved)
        for result, before, weight in zip(results, self._centre, self._weights, strict=True):
            if result.shape != weight.shape or before.shape != weight.shape:
                return _Side(math.nan)  # a size that depends on data has changed
            rise += float(np.where(result == before, 0, (result - before) * weight).real.sum())
            terms = np.nan_to_num(np.abs(before * weight), posinf=0)
            changed += float(terms[result != before].sum())
            largest = max(largest, float(terms.max(initial=0)))
        return _Side(rise / distance, changed or largest)

    def without_ties(self, along: Direction, distance: float) -> WeightedSum:
        """The same sum at a random point nearby, where nothing is level with that element.

        Its own tensor moves, and elsewhere only the elements of its size. A gradient op may find
        a maximum by comparing two arguments, and would be another function if both had moved.
        """
        own = self._tensor_of(along)
        size = abs(entries(own).flat[along.element])
        rng = np.random.default_rng(along.element)

        def shaken(_: Param, tensor: Any) -> Any:
            if not is_inexact(tensor):
                return tensor
            values = entries(tensor)
            offsets = rng.uniform(-distance, distance, values.shape)
            if tensor is not own:
                offsets = np.where(np.abs(values) == size, offsets, 0)
            return with_entries(tensor, np.asarray(values + offsets, values.dtype))

        args = map_tensors(shaken, self._op.args, self._args)
        return WeightedSum(self._op, self._oracle, args, self._weights_by_slot)
