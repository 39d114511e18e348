"""An eager call on auto-parallel tensors: each is resharded as a split wants, and its part passed.

Paddle differentiates the steps to and from the parts, so the gradient op sees only plain tensors.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import paddle
import paddle.distributed as dist
from paddle.distributed.auto_parallel.api import dtensor_from_local, dtensor_to_local

from opwright import _native
from opwright.errors import ArgumentError, GradientError
from opwright.frameworks.common.adapter import Adapter, framework_limit
from opwright.frameworks.common.mesh import MeshTensor, Plan, map_placed
from opwright.frameworks.common.operator import (
    Operator,
    listed,
    map_tensors,
    returned,
    tensors_of,
)
from opwright.frameworks.common.sharding import PARTIAL, REPLICATED, Place
from opwright.frameworks.common.tracing import checked_arguments
from opwright.frameworks.common.values import dtype_name
from opwright.frameworks.paddle import compat
from opwright.frameworks.paddle.tensors import records_gradient
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Op, Param

_ADVICE = "Pass plain tensors, from dist.unshard_dtensor or inside dist.local_map."


def call(adapter: Adapter, operator: Operator, given: Sequence[Any], out: Any, device: Any) -> Any:
    op = operator.op
    _check_expressible(op, out)
    args = checked_arguments(operator, given, "paddle", adapter.owns)
    if op.writes:
        _check_records_nothing(op, args)
    mesh = _mesh_of(op, args)
    args = adapter.autocast(operator, args) or args
    described = map_tensors(lambda _, tensor: _mesh_tensor(tensor, mesh), op.args, args)
    plan = Plan(operator, described, mesh.shape, needs_even_parts=True)
    written = []

    def part(arg: Param, tensor: Any, places: Sequence[Place]) -> Any:
        local = _part(operator, plan, tensor, mesh, places)
        if arg.mut:
            written.append((tensor, local, places))
        return local

    local_args = plan.with_local_attributes(map_placed(part, op.args, args, plan.arg_places))
    keywords = {arg.name: value for arg, value in zip(op.args, local_args, strict=True)}
    if op.device_keyword:
        keywords[op.device_keyword] = device
    results = listed(op, operator.function(**keywords))
    for tensor, local, places in written:
        _write_back(tensor, dtensor_from_local(local, mesh, _placements(places)))
        adapter.will_write(tensor)

    def joined(_: Param, local: Any, places: Sequence[Place]) -> Any:
        return dtensor_from_local(local, mesh, _placements(places))

    return returned(map_placed(joined, op.results, results, plan.result_places))


def _refusal(op: Op, reason: str) -> ArgumentError:
    return framework_limit(f"{op.name} cannot take distributed tensors {reason}. {_ADVICE}")


def _check_expressible(op: Op, out: Any) -> None:
    if not paddle.in_dynamic_mode():
        from opwright.frameworks.paddle.graphs.sot import leave_sot

        leave_sot()
        raise _refusal(op, "in a static graph")
    if out is not None:
        raise _refusal(op, f"with {op.out_keyword}=")
    for param in op.args + op.results:
        if param.csr:
            raise _refusal(op, f"since '{param.name}' is sparse")


def _check_records_nothing(op: Op, args: Sequence[Any]) -> None:
    for arg, tensor in tensors_of(op.args, args):
        if records_gradient(tensor):
            raise _refusal(op, f"since it writes in place, and '{arg.name}' records a gradient")


def _mesh_of(op: Op, args: Sequence[Any]) -> Any:
    (first, mesh), *others = (
        (arg.name, tensor.process_mesh)
        for arg, tensor in tensors_of(op.args, args)
        if tensor.is_dist()
    )
    for name, other in others:
        if other != mesh:
            raise ArgumentError(
                f"{op.name}: its distributed tensors must be on one mesh, got '{first}' on {mesh} "
                f"and '{name}' on {other}. Move one with dist.reshard."
            )
    if dist.get_rank() not in mesh.process_ids:
        raise _refusal(op, f"in process {dist.get_rank()}, which is not in the mesh of '{first}'")
    return mesh


def _mesh_tensor(tensor: Any, mesh: Any) -> MeshTensor:
    """A plain tensor counts as replicated, as it does for Paddle's own ops."""
    places = map(_place, tensor.placements) if tensor.is_dist() else [REPLICATED] * mesh.ndim
    return MeshTensor(TensorInfo(dtype_name(tensor), tuple(tensor.shape)), tuple(places))


def _place(placement: Any) -> Place:
    if placement.is_shard():
        return int(placement.get_dim())
    return PARTIAL if placement.is_partial() else REPLICATED


def _placements(places: Sequence[Place]) -> list[Any]:
    def placement(place: Place) -> Any:
        if isinstance(place, int):
            return dist.Shard(place)
        return dist.Partial() if place is PARTIAL else dist.Replicate()

    return list(map(placement, places))


def _part(operator: Operator, plan: Plan, tensor: Any, mesh: Any, places: Sequence[Place]) -> Any:
    if not tensor.is_dist():
        tensor = dtensor_from_local(tensor, mesh, _placements([REPLICATED] * mesh.ndim))
    gradient_places = [
        PARTIAL if split is not None and place is REPLICATED else place
        for split, place in zip(plan.splits, places, strict=True)
    ]
    moved = _resharded(tensor, _placements(places))
    local = dtensor_to_local(moved, mesh, _placements(gradient_places))
    if not records_gradient(local):
        return local
    guarded = compat.reshape(local.detach(), local.shape)  # a PyLayer must not return its input
    _native.py_layer_apply(_first_order(), (local,), operator.qualified, (), (guarded,), True)
    return guarded


def _resharded(tensor: Any, placements: list[Any]) -> Any:
    """On the CPU Paddle has no all-to-all or reduce-scatter, so it goes by a whole copy."""
    if list(tensor.placements) == placements:
        return tensor
    mesh = tensor.process_mesh
    if tensor.place.is_cpu_place():
        steps = zip(tensor.placements, placements, strict=True)
        whole = [now if now == goal else dist.Replicate() for now, goal in steps]
        tensor = dist.reshard(tensor, mesh, whole)
    return dist.reshard(tensor, mesh, placements)


def _refuse_second_order(ctx: Any, gradient: Any) -> Any:
    """Paddle's steps to and from a part have no second order, and would drop it without a word."""
    if paddle.is_grad_enabled():
        raise GradientError(
            f"{ctx.tape}: Paddle cannot differentiate twice through the parts of distributed "
            f"tensors, so create_graph=True is refused. {_ADVICE}"
        )
    return gradient


@functools.cache
def _first_order() -> Any:
    """Makes a node that passes its gradient on, and whose `tape` is the op's name."""
    from opwright.frameworks.paddle import py_layer  # which cannot be imported in a static graph

    return py_layer.define("FirstOrder", _refuse_second_order)


def _write_back(tensor: Any, new: Any) -> None:
    if tensor.is_dist():
        new = _resharded(new, list(tensor.placements))
        tensor = dtensor_to_local(tensor, tensor.process_mesh, tensor.placements)
    else:
        new = _resharded(new, _placements([REPLICATED] * new.process_mesh.ndim))
    local = dtensor_to_local(new, new.process_mesh, new.placements)
    if local.data_ptr() != tensor.data_ptr():
        paddle.assign(local, tensor)
