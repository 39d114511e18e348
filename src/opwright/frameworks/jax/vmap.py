"""A call's rule for vmap: one call for the whole batch if the op allows, and otherwise a loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opwright.frameworks.common.batching import (
    Folding,
    find_folding,
    has_batch,
    inherits_batch,
    takes_whole_batch,
)
from opwright.frameworks.common.operator import map_tensors, tensors_of
from opwright.frameworks.common.sites import numbered
from opwright.frameworks.jax import explicit
from opwright.frameworks.jax.ffi import Call, info_of
from opwright.frameworks.jax.primitive import bind
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Param

# The mapped inputs by their numbers, each with the batch first.
_Batches = dict[int, Any]


def rule(
    axis: Any, inputs: Sequence[Any], batch_axes: Sequence[int | None], *, call: Call
) -> tuple[list[Any], list[int | None]]:
    batches = {
        number: jnp.moveaxis(inputs[number], batch_axis, 0)
        for number, batch_axis in enumerate(batch_axes)
        if batch_axis is not None
    }
    if not batches:
        outputs = bind(call, inputs)
        return outputs, [None] * len(outputs)
    first = next(iter(batches.values()))
    size = first.shape[0]
    if _takes_whole_batch(call, batches):
        outputs = _call_once(call, inputs, batches, size)
    elif folding := _find_folding(call, inputs, batches, size):
        outputs = _call_folded(call, inputs, batches, size, folding)
    else:
        outputs = _call_for_each_case(call, inputs, batches)
    # vmap expects all of its arrays to be split alike along the batch.
    along_batch = explicit.mesh_axes(first)[0]
    mesh = explicit.sharded_mesh([first])
    outputs = [_with_leading_axes(output, along_batch, mesh) for output in outputs]
    return outputs, [0] * len(outputs)


def _takes_whole_batch(call: Call, batches: _Batches) -> bool:
    """An absent result, such as the gradient of a frozen weight, needs no batch."""
    op = call.operator.op
    mapped = {arg.name for arg, number in tensors_of(op.args, call.args) if number in batches}
    results = zip(op.results, call.results, strict=True)
    made = tuple(result for result, numbers in results if numbers is not None)
    without_absent = dataclasses.replace(op, results=made)
    return takes_whole_batch(without_absent, mapped) and inherits_batch(call.operator)


def _with_batch(number: int, inputs: Sequence[Any], batches: _Batches, size: int) -> Any:
    if number in batches:
        return batches[number]
    return jnp.broadcast_to(inputs[number], (size, *inputs[number].shape))


def _call_once(call: Call, inputs: Sequence[Any], batches: _Batches, size: int) -> list[Any]:
    widened = [
        _with_batch(number, inputs, batches, size) if has_batch(arg) else inputs[number]
        for arg, number in tensors_of(call.operator.op.args, call.args)
    ]
    return bind(call, widened)


def _find_folding(
    call: Call, inputs: Sequence[Any], batches: _Batches, size: int
) -> Folding | None:
    def case_info(number: int) -> TensorInfo:
        if number not in batches:
            return info_of(inputs[number])
        info = info_of(batches[number])
        return info._replace(shape=info.shape[1:])

    # No type can say that only the inner part of a folded size is split.
    for number, array in enumerate(inputs):
        case_axes = explicit.mesh_axes(batches.get(number, array))
        if any(case_axes[1:] if number in batches else case_axes):
            return None
    is_mapped = batches.__contains__
    return find_folding(call.operator, call.args, case_info, is_mapped, size, jnp.moveaxis)


def _call_folded(
    call: Call, inputs: Sequence[Any], batches: _Batches, size: int, folding: Folding
) -> list[Any]:
    op = call.operator.op
    written_axes = []

    def fold(arg: Param, number: int, axis: int | None) -> Any:
        if axis is None:
            return inputs[number]
        if arg.mut:
            written_axes.append(axis)
        return folding.folded(_with_batch(number, inputs, batches, size), axis)

    skeleton, folded = numbered(op.args, folding.arguments(call.args, fold))
    outputs = bind(dataclasses.replace(call, args=skeleton), folded)
    results = map_tensors(lambda _, number: outputs[number], op.results, call.results)
    unfolded = [array for _, array in tensors_of(op.results, folding.results(results))]
    return unfolded + list(map(folding.unfolded, outputs[len(unfolded) :], written_axes))


def _call_for_each_case(call: Call, inputs: Sequence[Any], batches: _Batches) -> list[Any]:
    def call_case(case: dict[int, Any]) -> list[Any]:
        return bind(call, [case.get(number, array) for number, array in enumerate(inputs)])

    gathered = {number: _with_leading_axes(batch, (), None) for number, batch in batches.items()}
    return list(jax.lax.map(call_case, gathered))


def _with_leading_axes(array: Any, leading: tuple[Any, ...], mesh: Any) -> Any:
    _, *others = explicit.mesh_axes(array)
    return explicit.with_mesh_axes(array, [leading, *others], mesh)
