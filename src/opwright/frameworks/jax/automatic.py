"""Splits a call where the compiler decides how arrays are sharded, by a partitioning rule."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh, NamedSharding

from opwright.frameworks.common.fingerprints import module_fingerprint
from opwright.frameworks.jax import compat
from opwright.frameworks.jax.ffi import Call, custom_call
from opwright.frameworks.jax.layout import Layout, MeshAxes, Splits
from opwright.util.digests import digest


def lower_with_rule(context: Any, operands: Sequence[Any], call: Call) -> Any:
    """The lowered outputs. None if the compiler has nothing to decide, and no rule is needed."""
    devices = compat.devices_to_partition_for(context)
    if not devices:
        return None
    splits = Splits(call, context.avals_in)
    if not splits.all or any(0 in shape for shape in splits.shapes):
        return None

    def whole(*inputs: Any) -> list[Any]:
        return custom_call(call, *inputs)

    partition = functools.partial(_partition, splits, devices)

    def output_shardings(mesh: Any, inputs: Any, _: Any) -> Any:
        """GSPMD asks this. Shardy reads the rule."""
        _, _, shardings, _ = partition(mesh, inputs, [])
        return shardings

    function = compat.custom_partitioning(whole)
    function.def_partition(
        partition,
        infer_sharding_from_operands=None if compat.uses_shardy() else output_shardings,
        decode_shardings=False,
        sharding_rule=_sharding_rule(splits),
    )
    return compat.lower_partitioned(context, operands, function, devices, _key(call, context))


def _key(call: Call, context: Any) -> str:
    """What differs between calls that are partitioned differently, and not between processes."""
    home = call.operator.home
    types = [(kind.dtype.name, kind.shape) for kind in context.avals_in]
    return digest(repr([module_fingerprint(home), home.edition, str(call), call.args, types]))


def _sharding_rule(splits: Splits) -> str:
    """As for einsum: the axes that are split together have one name, and each other has its own."""
    tensors = []
    for number, shape in enumerate(splits.shapes):
        names = [f"whole{number}_{axis}" for axis in range(len(shape))]
        for index, split in enumerate(splits.all):
            place = splits.places(split)[number]
            if isinstance(place, int):
                names[place] = f"split{index}"
        tensors.append(" ".join(names))
    inputs = tensors[: splits.input_count]
    outputs = tensors[splits.input_count :]
    return f"{', '.join(inputs)} -> {', '.join(outputs)}"


def _partition(
    splits: Splits, devices: Sequence[Any], _: Any, inputs: Sequence[Any], outputs: Sequence[Any]
) -> tuple[Any, Any, Any, Any]:
    """The compiler proposes shardings, and then redistributes to those that this returns."""
    proposed = [*inputs, *outputs]
    mesh = _mesh_for(proposed, devices)
    layout = Layout(splits, mesh.shape, [_mesh_axes(tensor, mesh) for tensor in proposed])
    input_shardings = tuple(NamedSharding(mesh, spec) for spec in layout.input_specs)
    output_shardings = [NamedSharding(mesh, spec) for spec in layout.output_specs]
    return mesh, layout.run_part, output_shardings, input_shardings


def _mesh_for(tensors: Sequence[Any], devices: Sequence[Any]) -> Any:
    """The mesh that expresses the most of these shardings. The program's own is not known here.

    Its sizes are primes, so several of its axes together stand for any one of the program's.
    """
    meshes = [
        Mesh(np.array(devices).reshape(sizes), [f"axis{n}" for n in range(len(sizes))])
        for sizes in _factorings(len(devices))
    ]

    def axes_in_use(mesh: Any) -> int:
        return sum(len(axes) for tensor in tensors for axes in _mesh_axes(tensor, mesh))

    return max(meshes, key=axes_in_use)


def _factorings(count: int) -> Iterator[tuple[int, ...]]:
    """Each order of its prime factors."""
    if count == 1:
        yield ()
    primes: list[int] = []
    for factor in range(2, count + 1):
        if count % factor == 0 and all(factor % prime for prime in primes):
            primes.append(factor)
            yield from ((factor, *rest) for rest in _factorings(count // factor))


def _mesh_axes(tensor: Any, mesh: Any) -> list[MeshAxes]:
    """For each axis of a tensor, the mesh axes along which each step moves as far on in it."""
    if tensor.sharding is None:  # GSPMD has not decided yet
        return [()] * tensor.ndim
    # The compiler may also propose parts of unequal sizes, which a larger shape evens out.
    slices = tensor.sharding.devices_indices_map((mesh.size,) * tensor.ndim)
    found = []
    for position in range(tensor.ndim):
        starts = [slices[device][position].start or 0 for device in mesh.devices.flat]
        grid = np.reshape(starts, mesh.devices.shape)
        strides = {}
        for index, axis in enumerate(mesh.axis_names):
            steps = np.unique(np.diff(grid, axis=index))
            if len(steps) == 1 and steps[0] > 0:
                strides[axis] = steps[0]
        found.append(tuple(sorted(strides, key=strides.__getitem__, reverse=True)))
    return found
