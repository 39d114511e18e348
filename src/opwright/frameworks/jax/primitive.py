"""The JAX primitive that stands for a call of an op, and how it is lowered."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax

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


CALL.def_impl(_run)
CALL.def_effectful_abstract_eval(_output_types)
compat.register_lowering(CALL, _lower)
