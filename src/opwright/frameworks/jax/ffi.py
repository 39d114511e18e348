"""One call of an op as an XLA custom call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from opwright.backends.cpu import CPU
from opwright.errors import ArgumentError
from opwright.frameworks.common.adapter import framework_limit
from opwright.frameworks.common.operator import (
    Operator,
    declared_dtype,
    map_tensors,
    possible_types,
    tensors_of,
    written_tensors,
)
from opwright.frameworks.common.sites import Node, Port, numbered
from opwright.frameworks.common.tracing import result_tensors, solve_traced
from opwright.frameworks.jax import compat
from opwright.frameworks.jax.hooks import TARGET, register_handler
from opwright.schema.dtypes import DTYPES
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Op
from opwright.schema.solver import Solution

_X64_ADVICE = "JAX has 64-bit arrays only after jax.config.update('jax_enable_x64', True)."


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """All of a call but its arrays.

    Its inputs are the arrays among the arguments. Its outputs are those among the results, followed
    by the new values of the `mut` arguments.
    """

    operator: Operator
    args: Sequence[Any]  # with the number of an input in place of each array
    results: Sequence[Any]  # the number of an output for each array

    def __str__(self) -> str:
        return self.operator.qualified

    @functools.cached_property
    def outputs(self) -> dict[int, Any]:
        """By slot, the numbers of the outputs for the `mut` arguments and then the results."""
        op = self.operator.op
        first = len(list(tensors_of(op.results, self.results)))
        written = written_tensors(op, self.args)
        numbers = {}
        for slot, arg in enumerate(op.args):
            if arg.mut:
                (numbers[slot],) = map_tensors(
                    lambda _, number: first + written.index(number), [arg], [self.args[slot]]
                )
        return numbers | dict(enumerate(self.results, len(op.args)))

    def with_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        """The op's arguments."""
        return map_tensors(lambda _, number: inputs[number], self.operator.op.args, self.args)

    def returned_values(self, outputs: Sequence[Any]) -> list[Any]:
        """The new values of the `mut` arguments, then the results."""
        op = self.operator.op
        params = [(op.args + op.results)[slot] for slot in self.outputs]
        return map_tensors(lambda _, number: outputs[number], params, self.outputs.values())


def checked_call(operator: Operator, skeleton: Sequence[Any], inputs: Sequence[Any]) -> Call:
    """`skeleton` is the arguments, with the number of an input in place of each array."""
    op = operator.op
    solution = _solve(operator, map_tensors(lambda _, number: inputs[number], op.args, skeleton))
    if jax.default_backend() == "cpu":  # an error here keeps its class, and XLA's would not
        operator.resolve(CPU, solution.combination)
    for result, dtype, _ in result_tensors(op, solution):
        if DTYPES[dtype].lanes > 1:
            raise framework_limit(
                f"{op.name}: its result '{result.name}' is {dtype}, which JAX does not have. "
                "Pass torch tensors, or declare uint8."
            )
        if _as_jax_holds(dtype) != dtype:
            raise ArgumentError(f"{op.name}: its result '{result.name}' is {dtype}. {_X64_ADVICE}")
    results, _ = numbered(op.results, solution.shapes)
    return Call(operator, skeleton, results)


def custom_call(call: Call, *inputs: Any) -> list[Any]:
    """The outputs. JAX can neither differentiate nor split this."""
    op = call.operator.op
    args = call.with_inputs(inputs)
    output_types = [
        _output_type(inputs, shape, jnp.dtype(dtype))
        for _, dtype, shape in result_tensors(op, _solve(call.operator, args))
    ]
    for array in written_tensors(op, args):
        output_types.append(_output_type(inputs, array.shape, array.dtype))
    node = Node(call.operator, call.args, call.results, _ports(inputs), _ports(output_types))
    register_handler()
    outputs = jax.ffi.ffi_call(
        TARGET,
        output_types,
        has_side_effect=op.effects,
        input_output_aliases={source: output for output, source in node.aliases.items()},
    )(*inputs, key=node.key)
    return list(outputs)


def info_of(array: Any) -> TensorInfo:
    return TensorInfo(array.dtype.name, tuple(array.shape))


def _as_jax_holds(dtype: str) -> str:
    """Without jax_enable_x64, JAX narrows what has 64 bits."""
    if DTYPES[dtype].lanes > 1:
        return dtype
    return str(jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)).name)


def _was_narrowed(op: Op, args: Sequence[Any]) -> bool:
    """Whether the arrays have no declared dtypes, but what JAX makes of some."""
    tensors = list(tensors_of(op.args, args))
    given = [array.dtype.name for _, array in tensors]
    declared = [
        [declared_dtype(arg, types) for arg, _ in tensors] for types in possible_types(op, args)
    ]
    narrowed = [list(map(_as_jax_holds, dtypes)) for dtypes in declared]
    return given in narrowed and given not in declared


def _solve(operator: Operator, args: Sequence[Any]) -> Solution:
    try:
        return solve_traced(operator, args, info_of)
    except ArgumentError as error:
        if _was_narrowed(operator.op, args):
            raise ArgumentError(f"{error}. {_X64_ADVICE}") from None
        raise


def _output_type(arrays: Sequence[Any], shape: Any, dtype: Any) -> Any:
    if not arrays:
        return jax.ShapeDtypeStruct(shape, dtype)
    on_mesh = [array for array in arrays if not compat.type_of(array).sharding.mesh.empty]
    return compat.varying_like((on_mesh or arrays)[0], shape, dtype)


def _ports(arrays: Sequence[Any]) -> list[Port]:
    return [Port("", array.dtype.name) for array in arrays]
