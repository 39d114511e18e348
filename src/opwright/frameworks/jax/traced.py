"""A user's call of an op, as a jitted function."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from opwright.errors import ArgumentError
from opwright.frameworks.common.adapter import framework_limit
from opwright.frameworks.common.lookup import describe
from opwright.frameworks.common.operator import Operator, returned
from opwright.frameworks.common.sites import numbered
from opwright.frameworks.common.tracing import checked_arguments
from opwright.frameworks.jax import compat, derivatives, primitive, vmap
from opwright.frameworks.jax.ffi import checked_call
from opwright.schema.model import Op

_MOST_COMPILED = 1024  # each new value of an attribute compiles again
_PLAIN_TYPES = (type(None), bool, int, float, str)

# The function for each call that has passed the checks, by its `_quick_key`.
_checked: dict[object, Callable[..., Any]] = {}


def call(operator: Operator, given: Sequence[Any], out: Any = None, device: Any = None) -> Any:
    key = None
    if out is None and device is None:
        key, arrays = _quick_key(operator, given)
        if function := _checked.get(key):
            return function(*arrays)
    _check_expressible(operator.op)
    _check_call(operator.op, given, out, device)
    args = checked_arguments(operator, given, "jax", _is_array)
    skeleton, arrays = numbered(operator.op.args, args)
    function = _compiled(operator, _Skeleton(repr(skeleton), skeleton))
    if key is not None:
        if len(_checked) >= _MOST_COMPILED:
            _checked.clear()
        _checked[key] = function
    if device is None:
        return function(*arrays)
    with jax.default_device(device):
        return function(*arrays)


def _quick_key(operator: Operator, given: Sequence[Any]) -> tuple[object, list[Any]]:
    """What is equal for calls that need one check between them, and this call's arrays.

    The key is None unless each argument is a JAX array or a plain value.
    """
    key: list[object] = [operator]
    arrays = []
    for value in given:
        if type(value) in _PLAIN_TYPES:
            key.append(repr(value))  # which tells 1 from 1.0 and True, and -0.0 from 0.0
        elif isinstance(value, jax.Array):
            key.append(None)
            arrays.append(value)
        else:
            return None, []
    return tuple(key), arrays


def _is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic)


def _check_expressible(op: Op) -> None:
    for param in op.args + op.results:
        if param.csr:
            reason = (
                f"'{param.name}' is sparse, and XLA has no such array. Use torch, Paddle or SciPy."
            )
        elif param.dynamic:
            reason = (
                f"the size of '{param.name}' ({param.text}) depends on data, and XLA must know it "
                "when it compiles. Pass NumPy arrays, outside jit."
            )
        elif param.tensor is None and param in op.results:
            reason = (
                f"its result '{param.name}' is a Python number, which XLA cannot return. "
                "Pass NumPy arrays, or declare a tensor without dimensions, such as int32[]."
            )
        else:
            continue
        raise framework_limit(f"{op.name} cannot take JAX arrays: {reason}")


def _check_call(op: Op, given: Sequence[Any], out: Any, device: Any) -> None:
    if out is not None:
        raise ArgumentError(
            f"{op.name}: {op.out_keyword}= must be None, since JAX arrays cannot be changed. "
            "Use what the op returns."
        )
    if not isinstance(device, jax.Device | None):
        raise ArgumentError(
            f"{op.name}: 'device' must be from jax, as the tensors are, got {describe(device)}"
        )
    for arg, value in zip(op.args, given, strict=True):
        if arg.tensor is None and isinstance(value, compat.Tracer):
            raise ArgumentError(
                f"{op.name}: '{arg.name}' is an attribute, so it must be known when the function "
                "is compiled, got a traced value. List it in static_argnames, or declare a tensor."
            )


@dataclasses.dataclass(frozen=True)
class _Skeleton:
    """A call's skeleton as a key. -0.0 equals 0.0, so it is compared as text."""

    text: str
    args: list[Any] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=_MOST_COMPILED)
def _compiled(operator: Operator, skeleton: _Skeleton) -> Callable[..., Any]:
    def function(*arrays: Any) -> Any:
        checked = checked_call(operator, skeleton.args, arrays)
        return returned(checked.returned_values(primitive.bind(checked, arrays)))

    function.__name__ = function.__qualname__ = operator.op.name
    compiled: Callable[..., Any] = jax.jit(function, inline=True)
    return compiled


derivatives.define_rules(call)
compat.vmap_rules[primitive.CALL] = vmap.rule
