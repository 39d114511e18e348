"""The JAX primitive that stands for a call of an op, with its rules for lowering and for vmap."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opwright.frameworks.common.batching import has_batch, takes_whole_batch
from opwright.frameworks.common.operator import tensors_of
from opwright.frameworks.jax import automatic, compat, explicit
from opwright.frameworks.jax.ffi import Call

CALL = compat.Primitive("opwright")
CALL.multiple_results = True


def bind(call: Call, inputs: Sequence[Any]) -> list[Any]:
    """The call's outputs."""
    # These steps are outside the primitive, so that JAX undoes them for the gradients: it puts each
    # where its argument was, and sums that of what the shards of a `shard_map` share.
    inputs = explicit.laid_out(call, inputs)
    axes = frozenset().union(*map(compat.varying_axes, inputs))
    return list(CALL.bind(*(compat.vary(array, axes) for array in inputs), call=call))


def _run(*inputs: Any, call: Call) -> list[Any]:
    return explicit.split_call(call, *inputs)


def _output_types(*types: Any, call: Call) -> tuple[Any, Any]:
    traced = jax.make_jaxpr(functools.partial(_run, call=call))(*types)
    return traced.out_avals, traced.effects


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    if explicit.sharded_mesh(context.avals_in) is None:
        outputs = automatic.lower_with_rule(context, operands, call)
        if outputs is not None:
            return outputs
    return compat.lower_fun(_run, multiple_results=True)(context, *operands, call=call)


def _vmap(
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
    if _takes_whole_batch(call, batches):
        outputs = _call_once(call, inputs, batches)
    else:
        outputs = _call_for_each_case(call, inputs, batches)
    # vmap expects all of its arrays to be split alike along the batch.
    first = next(iter(batches.values()))
    along_batch = explicit.mesh_axes(first)[0]
    mesh = explicit.sharded_mesh([first])
    outputs = [_with_leading_axes(output, along_batch, mesh) for output in outputs]
    return outputs, [0] * len(outputs)


def _takes_whole_batch(call: Call, batches: dict[int, Any]) -> bool:
    op = call.operator.op
    mapped = {arg.name for arg, number in tensors_of(op.args, call.args) if number in batches}
    results = zip(op.results, call.results, strict=True)
    made = tuple(result for result, numbers in results if numbers is not None)
    return takes_whole_batch(dataclasses.replace(op, results=made), mapped)


def _call_once(call: Call, inputs: Sequence[Any], batches: dict[int, Any]) -> list[Any]:
    size = next(iter(batches.values())).shape[0]
    widened = []
    for arg, number in tensors_of(call.operator.op.args, call.args):
        array = inputs[number]
        if number in batches:
            array = batches[number]
        elif has_batch(arg):
            array = jnp.broadcast_to(array, (size, *array.shape))
        widened.append(array)
    return bind(call, widened)


def _call_for_each_case(call: Call, inputs: Sequence[Any], batches: dict[int, Any]) -> list[Any]:
    def call_case(case: dict[int, Any]) -> list[Any]:
        return bind(call, [case.get(number, array) for number, array in enumerate(inputs)])

    gathered = {number: _with_leading_axes(batch, (), None) for number, batch in batches.items()}
    return list(jax.lax.map(call_case, gathered))


def _with_leading_axes(array: Any, leading: tuple[Any, ...], mesh: Any) -> Any:
    _, *others = explicit.mesh_axes(array)
    return explicit.with_mesh_axes(array, [leading, *others], mesh)


CALL.def_impl(_run)
CALL.def_effectful_abstract_eval(_output_types)
compat.register_lowering(CALL, _lower)
compat.vmap_rules[CALL] = _vmap
