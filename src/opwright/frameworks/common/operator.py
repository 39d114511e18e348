"""What the adapters know of an op, and helpers over a call's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from opwright import _native
from opwright.imported import OpsModule
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Kind, Op, Param

if TYPE_CHECKING:
    from opwright.backends.base import Device
    from opwright.frameworks.common.gradient import Gradient


class Operator(Protocol):
    """A declared op of an imported module. `opwright.runtime.op.BoundOp` implements it."""

    op: Op
    home: OpsModule
    qualified: str
    is_derived: bool  # by `backward: auto`
    function: Callable[..., Any]  # as users call it, but it takes every argument by position too

    def __hash__(self) -> int: ...

    @property
    def infer(self) -> Callable[..., object] | None: ...

    @property
    def gradient(self) -> Gradient: ...

    @property
    def tangent(self) -> Gradient:
        """The same for forward mode."""

    @property
    def module_declarations(self) -> dict[str, Any]:
        """Those of all its module's ops, as they were written."""

    def resolve(self, device: Device, combination: int) -> object:
        """Load the kernel for such calls, or raise `UnavailableError`."""


def operator_of(function: object) -> Operator:
    operator: Operator = _native.bound_op(function)
    return operator


def tensors_in(param: Param, value: Any) -> list[Any]:
    """The tensors in one argument or result: none, one, or those of a list without its Nones."""
    if param.tensor is None or value is None:
        return []
    if param.optional_items:
        return [tensor for tensor in value if tensor is not None]
    return list(value) if param.kind is Kind.TENSORS else [value]


def tensors_of(params: Iterable[Param], values: Iterable[Any]) -> Iterator[tuple[Param, Any]]:
    """Each tensor among the values, with the argument or result that it belongs to."""
    for param, value in zip(params, values, strict=True):
        for tensor in tensors_in(param, value):
            yield param, tensor


def map_tensors(
    change: Callable[[Param, Any], Any], params: Iterable[Param], values: Iterable[Any]
) -> list[Any]:
    """The values, with each tensor changed. A list of them comes back as a list."""

    def changed(param: Param, value: Any) -> Any:
        if param.tensor is None or value is None:
            return value
        if param.optional_items:
            return [None if tensor is None else change(param, tensor) for tensor in value]
        if param.kind is Kind.TENSORS:
            return [change(param, tensor) for tensor in value]
        return change(param, value)

    return [changed(param, value) for param, value in zip(params, values, strict=True)]


def written_tensors(op: Op, args: Iterable[Any]) -> list[Any]:
    """The tensors of the `mut` arguments."""
    return [tensor for arg, tensor in tensors_of(op.args, args) if arg.mut]


def possible_types(op: Op, args: Iterable[Any]) -> list[dict[str, str]]:
    """The declared combinations of types that agree with the call's `dtype` attributes."""
    possible = list(map(op.types, range(len(op.combinations))))
    for arg, value in zip(op.args, args, strict=True):
        if arg.kind is Kind.DTYPE and value:
            possible = [types for types in possible if types[arg.variable] == value]
        elif arg.follows:
            possible = [types for types in possible if types[arg.variable] == types[arg.follows]]
    return possible


def declared_dtype(param: Param, types: dict[str, str]) -> str:
    """That of a tensor argument or result, under one combination of types."""
    assert param.tensor
    return param.tensor.dtype(types)


def listed(op: Op, results: Any) -> list[Any]:
    """What an op returns, as one value for each result."""
    if len(op.results) == 1:
        return [results]
    return list(results or ())


def returned(results: Sequence[Any]) -> Any:
    """What an op returns for these results: None, the only one, or a tuple."""
    if len(results) == 1:
        return results[0]
    return tuple(results) or None


def described(op: Op, args: Sequence[Any], info: Callable[[Any], TensorInfo]) -> dict[str, Any]:
    """The arguments in the form that the solver takes."""
    values = map_tensors(lambda _, tensor: info(tensor), op.args, args)
    return {
        arg.name: tuple(value) if isinstance(value, list) else value
        for arg, value in zip(op.args, values, strict=True)
    }
