"""Splits a call where the arrays' types say how they are sharded: on a mesh's explicit axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from opwright.frameworks.jax import compat
from opwright.frameworks.jax.ffi import Call, custom_call
from opwright.frameworks.jax.layout import Layout, MeshAxes, Splits


def mesh_axes(array: Any) -> list[MeshAxes]:
    """Those that split each axis of an array, as far as its type tells."""
    kind = compat.type_of(array)
    axes: list[MeshAxes] = [()] * kind.ndim
    for position, entry in enumerate(compat.partitions(kind.sharding.spec)):
        if entry is not None:
            axes[position] = entry if isinstance(entry, tuple) else (entry,)
    return axes


def sharded_mesh(arrays: Sequence[Any]) -> Any:
    """The mesh on which some array's type is split, or None."""
    for array in arrays:
        sharding = compat.type_of(array).sharding
        if any(mesh_axes(array)) or compat.is_unreduced_or_reduced(sharding.spec):
            return sharding.mesh
    return None


def with_mesh_axes(array: Any, axes: Sequence[MeshAxes], mesh: Any) -> Any:
    """`mesh` may be None if nothing is to be split."""
    if mesh_axes(array) == list(axes):
        return array
    spec = PartitionSpec(*(entry or None for entry in axes))
    return compat.reshard(array, NamedSharding(sharded_mesh([array]) or mesh, spec))


def laid_out(call: Call, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, redistributed to a placement that the op allows."""
    mesh = sharded_mesh(inputs)
    if mesh is None:
        return list(inputs)
    placed = []
    for array, spec in zip(inputs, _layout(call, inputs, mesh).input_specs, strict=True):
        # JAX 0.7 cannot move a gradient back to no mesh, so such an array is left to `split_call`.
        has_mesh = not compat.type_of(array).sharding.mesh.empty
        placed.append(compat.reshard(array, NamedSharding(mesh, spec)) if has_mesh else array)
    return placed


def split_call(call: Call, *inputs: Any) -> list[Any]:
    """The outputs, for inputs that are `laid_out`."""
    mesh = sharded_mesh(inputs)
    if mesh is None:
        return custom_call(call, *inputs)
    layout = _layout(call, inputs, mesh)
    placed = compat.reshard(
        list(inputs), [NamedSharding(mesh, spec) for spec in layout.input_specs]
    )
    outputs = jax.shard_map(
        layout.run_part,
        mesh=mesh,
        axis_names=set(mesh.explicit_axes),
        in_specs=tuple(layout.input_specs),
        out_specs=layout.output_specs,
        check_vma=False,
    )(*placed)
    return [compat.vary(output, compat.varying_axes(inputs[0])) for output in outputs]


def _layout(call: Call, inputs: Sequence[Any], mesh: Any) -> Layout:
    return Layout(Splits(call, inputs), mesh.shape, list(map(mesh_axes, inputs)))
