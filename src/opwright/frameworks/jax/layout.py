"""Which axes of a mesh split which tensors of a call, and what each device then runs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec

from opwright.frameworks.common import sharding
from opwright.frameworks.common.operator import tensors_of, written_tensors
from opwright.frameworks.common.sharding import PARTIAL, Place, Split, placed_tensors
from opwright.frameworks.jax.ffi import Call, custom_call, info_of

MeshAxes = tuple[Any, ...]  # the names of those that split one size, the outermost first


class Splits:
    """The ways to split a call. Its tensors are its inputs, followed by its outputs."""

    def __init__(self, call: Call, inputs: Sequence[Any]) -> None:
        op = call.operator.op
        self.call = call
        self.input_count = len(inputs)
        self._solved = sharding.Call(call.operator, call.with_inputs(inputs), info_of)
        self.all = self._solved.splits
        results = [shape for _, shape in tensors_of(op.results, self._solved.solution.shapes)]
        written = [inputs[number].shape for number in written_tensors(op, call.args)]
        self.shapes = [*(array.shape for array in inputs), *results, *written]

    def places(self, split: Split) -> list[Place]:
        """One for each tensor."""
        op = self.call.operator.op
        args = list(placed_tensors(op.args, self.call.args, split.args))
        results = list(placed_tensors(op.results, self.call.results, split.results))
        written = [placed for placed in args if placed[0].mut]
        return [place for _, _, place in args + results + written]

    def allows(self, lengths: Mapping[Split, int]) -> bool:
        return self._solved.allows(lengths.items())

    def resized(self, lengths: Mapping[Split, int]) -> Call:
        """The call on tensors that have these lengths along those splits."""
        op = self.call.operator.op
        args = sharding.with_local_attributes(op, self.call.args, lengths.items())
        return dataclasses.replace(self.call, args=args)


class Layout:
    """A call on a mesh, split as much like its tensors as the op allows.

    `given` has the mesh axes on each axis of the inputs, and then of any outputs that have a wish.
    """

    def __init__(
        self, splits: Splits, mesh_shape: Mapping[Any, int], given: Sequence[Sequence[MeshAxes]]
    ) -> None:
        self._splits = splits
        self._mesh_shape = mesh_shape
        self._axes: dict[Split, MeshAxes] = {}
        # Where tensors disagree, the smaller one moves.
        for number in sorted(range(len(given)), key=self._precedence):
            for split in splits.all:
                place = splits.places(split)[number]
                if isinstance(place, int) and split not in self._axes:
                    self._split_if_allowed(split, given[number][place])
        specs = [self._spec(number) for number in range(len(splits.shapes))]
        self.input_specs = specs[: splits.input_count]
        self.output_specs = specs[splits.input_count :]

    def run_part(self, *inputs: Any) -> list[Any]:
        """From one device's part of the inputs to its part of the outputs."""
        splits = self._splits
        outputs = custom_call(splits.resized(self._lengths(self._axes)), *inputs)
        summed = []
        for number, output in enumerate(outputs, len(inputs)):
            terms_along: MeshAxes = ()
            for split, axes in self._axes.items():
                if splits.places(split)[number] is PARTIAL:
                    terms_along += axes
            summed.append(jax.lax.psum(output, terms_along) if terms_along else output)
        return summed

    def _precedence(self, number: int) -> tuple[bool, int]:
        is_output = number >= self._splits.input_count
        # Under jax.export, a size may be a symbol.
        sizes = [size for size in self._splits.shapes[number] if isinstance(size, int)]
        return is_output, -math.prod(sizes)

    def _split_if_allowed(self, split: Split, wanted: MeshAxes) -> None:
        taken = {axis for axes in self._axes.values() for axis in axes}
        axes = tuple(axis for axis in wanted if axis not in taken)
        if not axes or split.size % self._part_count(axes) != 0:
            return
        if self._splits.allows(self._lengths(self._axes | {split: axes})):
            self._axes[split] = axes

    def _part_count(self, axes: MeshAxes) -> int:
        return math.prod(self._mesh_shape[axis] for axis in axes)

    def _lengths(self, chosen: Mapping[Split, MeshAxes]) -> dict[Split, int]:
        return {split: split.size // self._part_count(axes) for split, axes in chosen.items()}

    def _spec(self, number: int) -> Any:
        entries: list[MeshAxes | None] = [None] * len(self._splits.shapes[number])
        for split, axes in self._axes.items():
            place = self._splits.places(split)[number]
            if isinstance(place, int):
                entries[place] = axes
        return PartitionSpec(*entries)
