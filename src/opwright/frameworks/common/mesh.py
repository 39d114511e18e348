"""Chooses how a call on a mesh of devices is split, for frameworks that leave that to the op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from opwright.frameworks.common.operator import Operator, map_tensors
from opwright.frameworks.common.sharding import (
    PARTIAL,
    REPLICATED,
    Call,
    Place,
    Split,
    placed_tensors,
    with_local_attributes,
)
from opwright.schema.evaluate import TensorInfo, is_symbolic
from opwright.schema.model import Op, Param

# A size that a compiler leaves open counts as this much, since comparing it would fix it.
_OPEN_SIZE = 1024
# An op that accepts parts of these lengths is taken to accept any part of an open size.
_SMALL_LENGTHS = (0, 1, 2, 3)


class MeshTensor(NamedTuple):
    """A tensor as it lies on the mesh."""

    info: TensorInfo  # of the whole
    places: tuple[Place, ...]  # along each axis of the mesh


class Plan:
    """Where each tensor of a call must lie, so that every device makes one call on its parts.

    `args` has a `MeshTensor` for each tensor. Every device comes to the same plan. With
    `needs_even_parts`, a size is split only into equal parts, and along one axis of the mesh.
    """

    def __init__(
        self,
        operator: Operator,
        args: Sequence[Any],
        mesh_shape: Sequence[int],
        needs_even_parts: bool = False,
    ) -> None:
        op = operator.op
        call = Call(operator, args, lambda tensor: tensor.info)
        self.op = op
        self.solution = call.solution
        # For each axis of the mesh. With None, all devices along it make the same call.
        self.splits: list[Split | None] = []
        for count in mesh_shape:
            splits = call.splits
            if needs_even_parts:
                unused = [split for split in splits if split not in self.splits]
                splits = [split for split in unused if split.size % count == 0]
            self.splits.append(_cheapest(call, args, splits, self.splits, mesh_shape))
        # For each tensor in turn, its place along each axis of the mesh.
        self.arg_places = self._places(op.args, args, lambda split: split.args)
        self.result_places = self._places(
            op.results, call.solution.shapes, lambda split: split.results
        )

    def _places(
        self, params: Sequence[Param], values: Sequence[Any], of: Callable[[Split], Any]
    ) -> list[tuple[Place, ...]]:
        columns = []
        for split in self.splits:
            places = [REPLICATED] * len(params) if split is None else of(split)
            columns.append([place for _, _, place in placed_tensors(params, values, places)])
        return list(zip(*columns, strict=True))

    def with_local_attributes(self, local_args: Sequence[Any]) -> list[Any]:
        """`local_args` has this device's part of each tensor, and the whole call's attributes."""
        lengths = []
        for split in filter(None, self.splits):
            for _, part, place in placed_tensors(self.op.args, local_args, split.args):
                if isinstance(place, int):
                    lengths.append((split, part.shape[place]))
                    break
        return with_local_attributes(self.op, local_args, lengths)

    def whole_shape(self, local_shape: Sequence[Any], places: Sequence[Place]) -> tuple[Any, ...]:
        """That of a result, from its part's."""
        shape = list(local_shape)
        for split, place in zip(self.splits, places, strict=True):
            if split is not None and isinstance(place, int):
                shape[place] = split.size
        return tuple(shape)


def map_placed(
    change: Callable[[Param, Any, tuple[Place, ...]], Any],
    params: Iterable[Param],
    values: Iterable[Any],
    places: Iterable[tuple[Place, ...]],
) -> list[Any]:
    """As `map_tensors`, with each tensor's entry in a plan's `arg_places` or `result_places`."""
    remaining = iter(places)
    return map_tensors(lambda param, tensor: change(param, tensor, next(remaining)), params, values)


def _cheapest(
    call: Call,
    args: Sequence[Any],
    splits: Sequence[Split],
    earlier: Sequence[Split | None],
    mesh_shape: Sequence[int],
) -> Split | None:
    """The choice for the mesh's next axis that moves least. A tie leaves the call whole."""
    axis = len(earlier)
    choices = [None, *splits]
    choices.sort(key=lambda split: _traffic(call.op, args, split, axis))
    return next(
        split
        for split in choices
        if split is None or _allows_every_part(call, [*earlier, split], mesh_shape)
    )


def _traffic(op: Op, args: Sequence[Any], split: Split | None, axis: int) -> int:
    """Roughly how many elements must be sent along one axis of the mesh, to split the call so."""
    wanted = [REPLICATED] * len(args) if split is None else split.args
    total = 0
    for arg, tensor, place in placed_tensors(op.args, args, wanted):
        current = tensor.places[axis]
        size = math.prod(_OPEN_SIZE if is_symbolic(size) else size for size in tensor.info.shape)
        total += size * _cost_of_moving(current, place)
        if arg.mut:  # it is put back as it was
            total += size * _cost_of_moving(place, current)
    return total


def _cost_of_moving(current: Place, wanted: Place) -> int:
    if current in (wanted, REPLICATED) or wanted is PARTIAL:
        return 0
    if current is PARTIAL:
        return 4 if wanted is REPLICATED else 2  # an all-reduce, or a reduce-scatter
    return 2 if wanted is REPLICATED else 1  # an all-gather, or an all-to-all


def _allows_every_part(
    call: Call, chosen: Sequence[Split | None], mesh_shape: Sequence[int]
) -> bool:
    choices = []
    for split in call.splits:
        counts = [count for other, count in zip(chosen, mesh_shape, strict=False) if other is split]
        if counts:
            choices.append([(split, length) for length in _part_lengths(split.size, counts)])
    return all(map(call.allows, itertools.product(*choices)))


def _part_lengths(size: int, counts: Sequence[int]) -> Iterable[int]:
    """Each length that a part has, once a size has been cut into so many parts, again and again.

    A cut fills parts of the length `ceil(size / count)` in turn, so the last are short or empty.
    """
    if is_symbolic(size):
        return _SMALL_LENGTHS
    lengths = {size}
    for count in counts:
        cut: set[int] = set()
        for length in lengths:
            full = -(-length // count)
            cut.update(max(0, min(full, length - full * part)) for part in range(count))
        lengths = cut
    return sorted(lengths)
