"""A call on DTensors: each is moved to where the op's splits want it, and the parts are passed.

`register_sharding` cannot serve. It can neither change an attribute that holds a split size, nor
refuse a part that the op's conditions forbid, nor move back a tensor that the op has written.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from opwright.errors import ArgumentError
from opwright.frameworks.common.gradient import is_derivative
from opwright.frameworks.common.mesh import MeshTensor, Plan, map_placed
from opwright.frameworks.common.operator import Operator, described, map_tensors, tensors_of
from opwright.frameworks.common.sharding import PARTIAL, REPLICATED, Place
from opwright.frameworks.common.tracing import result_tensors
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.kernels import tensor_info
from opwright.frameworks.torch.schema import (
    lift_arguments,
    lift_results,
    lower_arguments,
    lower_results,
)
from opwright.schema.evaluate import is_symbolic
from opwright.schema.model import Op, Param


class _Part(NamedTuple):
    """This process's part of a tensor, and how the whole lies on the mesh."""

    local: Any
    spec: Any


def call(operator: Operator, overload: Any, flat: Sequence[Any]) -> Any:
    op = operator.op
    args, device = lift_arguments(op, flat)
    mesh = _mesh_of(op, args)
    parts = map_tensors(functools.partial(_part_of, operator, mesh), op.args, args)
    plan = _plan(operator, parts, tuple(mesh.shape))
    if mesh.get_coordinate() is None:
        return _results_outside(plan, mesh)
    written: list[tuple[_Part, _Part]] = []

    def moved(arg: Param, part: _Part, places: Sequence[Place]) -> Any:
        spec = compat.DTensorSpec(mesh, _placements(places), tensor_meta=part.spec.tensor_meta)
        if spec == part.spec:
            return part.local
        local = compat.redistribute(part.local, part.spec, spec)
        if arg.mut:
            local = local.clone(memory_format=torch.contiguous_format)
            written.append((part, _Part(local, spec)))
        return local

    local_args = plan.with_local_attributes(map_placed(moved, op.args, parts, plan.arg_places))
    lowered = overload(*lower_arguments(op, local_args, device))
    for original, copy in written:
        original.local.copy_(_moved_back(copy, original.spec))

    def joined(result: Param, local: Any, places: Sequence[Place]) -> Any:
        return _dtensor(local, mesh, places, plan.whole_shape(local.shape, places))

    results = lift_results(op, lowered, plan.solution.shapes)
    results = map_placed(joined, op.results, results, plan.result_places)
    return lower_results(op, results, mesh.device_type)


def call_helper(overload: Any, tensors: Sequence[Any], *rest: Any) -> Any:
    """Each process calls it on its own parts."""
    local = [compat.local_tensor(item) if isinstance(item, DTensor) else item for item in tensors]
    result = overload(local, *rest)
    if result is None:
        return None
    mesh = next(item.device_mesh for item in tensors if isinstance(item, DTensor))
    return _dtensor(result, mesh, [REPLICATED] * mesh.ndim, result.shape)


def _mesh_of(op: Op, args: Sequence[Any]) -> Any:
    for param in op.args + op.results:
        if param.csr:
            raise ArgumentError(
                f"{op.name} cannot take DTensors: '{param.name}' is sparse, and no DTensor is. "
                "Pass x.full_tensor() or x.to_local()."
            )
    (first, mesh), *others = (
        (arg.name, tensor.device_mesh)
        for arg, tensor in tensors_of(op.args, args)
        if isinstance(tensor, DTensor)
    )
    for name, other in others:
        if other != mesh:
            raise ArgumentError(
                f"{op.name}: its DTensors must be on one mesh, got '{first}' on {mesh} and "
                f"'{name}' on {other}. Distribute them over the same mesh."
            )
    return mesh


def _part_of(operator: Operator, mesh: Any, arg: Param, tensor: Any) -> _Part:
    if isinstance(tensor, DTensor):
        return _Part(compat.local_tensor(tensor), compat.dtensor_spec(tensor))
    # Autograd passes plain zeros to a gradient op, for a result that nothing has used.
    is_surely_shared = tensor.ndim == 0 or arg.host or is_derivative(operator)
    if not is_surely_shared and not compat.replicates_implicitly():
        raise ArgumentError(
            f"{operator.op.name}: '{arg.name}' must be a DTensor, as other arguments are, got a "
            "plain tensor. If every process has the same values, pass "
            "DTensor.from_local(x, mesh), or call the op under implicit_replication()."
        )
    meta = compat.TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)
    return _Part(tensor, compat.DTensorSpec(mesh, (Replicate(),) * mesh.ndim, tensor_meta=meta))


def _plan(operator: Operator, parts: Sequence[Any], mesh_shape: tuple[int, ...]) -> Plan:
    args = tuple(described(operator.op, parts, _mesh_tensor).values())
    if torch.compiler.is_compiling() or _has_symbols(operator.op, args):  # which have no hash
        return Plan(operator, args, mesh_shape)
    return _remembered_plan(operator, args, mesh_shape)


_remembered_plan = functools.lru_cache(maxsize=1024)(Plan)


def _has_symbols(op: Op, args: Sequence[Any]) -> bool:
    attributes = tuple(value for arg, value in zip(op.args, args, strict=True) if not arg.tensor)
    infos = tuple(tensor.info for _, tensor in tensors_of(op.args, args))
    return is_symbolic(attributes + infos)


def _mesh_tensor(part: _Part) -> Any:
    return MeshTensor(tensor_info(part.spec.tensor_meta), tuple(map(_place, part.spec.placements)))


def _place(placement: Any) -> Place:
    """It only guides the choice of a split, so any other kind may pass for the dearest."""
    if type(placement) is Shard:
        return int(placement.dim)
    return REPLICATED if placement.is_replicate() else PARTIAL


def _placements(places: Sequence[Place]) -> tuple[Any, ...]:
    return tuple(
        Shard(place) if isinstance(place, int) else Partial() if place is PARTIAL else Replicate()
        for place in places
    )


def _moved_back(part: _Part, spec: Any) -> Any:
    """A shard cannot become a partial sum in one step."""
    steps = zip(part.spec.placements, spec.placements, strict=True)
    placements = tuple(Replicate() if goal.is_partial() else now for now, goal in steps)
    between = compat.DTensorSpec(spec.mesh, placements, tensor_meta=spec.tensor_meta)
    return compat.redistribute(compat.redistribute(*part, between), between, spec)


def _dtensor(local: Any, mesh: Any, places: Sequence[Place], shape: Sequence[Any]) -> Any:
    meta = compat.TensorMeta(torch.Size(shape), _strides_like(local, shape), local.dtype)
    spec = compat.DTensorSpec(mesh, _placements(places), tensor_meta=meta)
    return DTensor(local, spec, requires_grad=False)


def _strides_like(local: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """Those of a dense tensor of that shape, whose axes lie in the same order as its part's."""
    order = list(range(len(shape)) if local.is_contiguous() else local.dim_order())
    sizes = [torch.sym_max(shape[axis], 1) for axis in order]
    return tuple(math.prod(sizes[order.index(axis) + 1 :]) for axis in range(len(shape)))


def _results_outside(plan: Plan, mesh: Any) -> Any:
    """A process that is not in the mesh has no parts, and runs no kernel."""
    op = plan.op
    for result in op.results:
        if result.tensor is None or result.dynamic:
            raise ArgumentError(
                f"{op.name}: '{result.name}' depends on data, and this process is not in {mesh}, "
                "so it has none. Call the op only in the mesh's processes."
            )
    dtypes = (dtype for _, dtype, _ in result_tensors(op, plan.solution))

    def empty(result: Param, shape: Any, places: Sequence[Place]) -> Any:
        local = torch.empty(0, dtype=getattr(torch, next(dtypes)), device=mesh.device_type)
        return _dtensor(local, mesh, places, shape)

    results = map_placed(empty, op.results, plan.solution.shapes, plan.result_places)
    return lower_results(op, results, mesh.device_type)
