"""Gives a finished call's outputs their tangents, from the op that `jvp` names."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from opwright.errors import GradientError
from opwright.frameworks.common.adapter import Place
from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import (
    Operator,
    map_tensors,
    tensors_in,
    tensors_of,
    written_tensors,
)
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.autograd import compat as autograd_compat
from opwright.frameworks.torch.tensors import dense_part
from opwright.schema.model import Kind, Op, Param
from opwright.schema.wiring import Source, input_slots

_LEVEL = 0  # torch has only this one. Each transform of torch.func has its own wrappers


def has_tangent(tensor: Any) -> bool:
    return forward_ad.unpack_dual(tensor, level=_LEVEL).tangent is not None


def dual_slots(op: Op, args: Sequence[Any]) -> list[int]:
    """Those of the arguments that have a tangent."""
    is_on = compat.in_dual_level() or compat.is_transforming()
    if not is_on and compat.dispatch_mode_count():  # a compiler's level is not announced
        is_on = _any_has_tangent(dense_part(tensor) for _, tensor in tensors_of(op.args, args))
    if not is_on:
        return []
    return [
        slot
        for slot in input_slots(op)
        if any(has_tangent(dense_part(tensor)) for tensor in tensors_in(op.args[slot], args[slot]))
    ]


def call_in_graph(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call an op from a graph of Dynamo's, where nothing says that forward mode is on."""
    if compat.in_dual_level() or compat.is_transforming():
        return function(*args, **kwargs)
    if not _any_has_tangent(filter(torch.is_tensor, compat.tree_leaves((args, kwargs)))):
        return function(*args, **kwargs)
    with autograd_compat.announcing_dual_level(_LEVEL):
        return function(*args, **kwargs)


class _TangentProbe(torch.autograd.Function):  # type: ignore[misc]
    """torch calls `jvp` only if an input has a tangent."""

    @staticmethod
    def forward(ctx: Any, found: list[bool], *_: Any) -> None:
        ctx.found = found

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> None:
        ctx.found.append(True)


def _any_has_tangent(tensors: Iterable[Any]) -> bool:
    """Unlike `has_tangent`, it adds nothing to a graph that is being traced."""
    found: list[bool] = []
    with torch.no_grad():
        _TangentProbe.apply(found, *tensors)
    return bool(found)


def check(
    tangent: Gradient, values: Sequence[Any], duals: list[int], output_places: list[Place]
) -> None:
    """Raise if a tangent would be lost or wrong."""
    outputs = [slot for (slot, _), _ in output_places]
    for slot in duals + outputs:
        if tangent.params[slot].csr:
            raise GradientError(
                f"{tangent.qualified}: '{tangent.params[slot].name}' is sparse, and torch has no "
                "tangents for such tensors. Use reverse mode."
            )
    for slot in duals:
        if slot not in tangent.grad_output_slots:
            raise GradientError(tangent.input_refusal(slot))
    for slot in outputs:
        if slot not in tangent.wiring.gradients:
            raise GradientError(tangent.output_refusal(slot))
    if tangent.op.writes:
        _check_not_overwritten(tangent, values)


def _check_not_overwritten(tangent: Gradient, values: Sequence[Any]) -> None:
    """Tensors that share their memory share a version counter."""
    args = tangent.op.args
    read = [
        (args[slot].name, dense_part(tensor))
        for slot in tangent.tensor_slots
        if slot < len(args) and not args[slot].mut
        for tensor in tensors_in(args[slot], values[slot])
    ]
    versions = [autograd_compat.version_of(tensor) for _, tensor in read]
    torch.autograd.graph.increment_version(written_tensors(tangent.op, values[: len(args)]))
    for (name, tensor), version in zip(read, versions, strict=True):
        if autograd_compat.version_of(tensor) != version:
            raise GradientError(
                f"{tangent.qualified}: its tangents need '{name}', which shares memory with an "
                "argument that it has written. Pass a copy."
            )


@dataclass(frozen=True)
class Pushforward:
    """From the tangents of a call's inputs to those of its outputs."""

    tangent: Gradient
    values: Sequence[Any]
    input_places: list[Place]
    output_places: list[Place]
    dispatch: Callable[[Operator, list[Any]], list[Any]]

    def __call__(self, input_tangents: Sequence[Any]) -> tuple[Any, ...]:
        tangent = self.tangent
        assert tangent.backward
        # torch turns it off here, which would hide this call from an outer transform.
        with autograd_compat.set_forward_mode(True):
            args = tangent.arguments(
                {slot: self._primal(slot) for slot in tangent.tensor_slots}
                | {slot: self.values[slot] for slot in tangent.attribute_slots},
                {slot: _shape_of(self.values[slot]) for slot in tangent.shape_slots},
                self._tangents_by_slot(input_tangents),
                [slot for (slot, _), _ in self.output_places],
            )
            results = self.dispatch(tangent.backward, args)
        return tuple(
            tangent.of_argument(slot, index, results, shape)
            for (slot, index), shape in self.output_places
        )

    def _primal(self, slot: int) -> Any:
        def primal(_: Param, tensor: Any) -> Any:
            if isinstance(tensor, Parts):
                return tensor
            return forward_ad.unpack_dual(tensor, level=_LEVEL).primal

        (value,) = map_tensors(primal, [self.tangent.params[slot]], [self.values[slot]])
        return value

    def _tangents_by_slot(self, input_tangents: Sequence[Any]) -> dict[int, Any]:
        tangent = self.tangent
        assert tangent.backward
        positions = [position for position, _ in self.input_places]
        given = dict(zip(positions, input_tangents, strict=True))
        by_slot = {}
        for taker, (source, slot) in zip(
            tangent.backward.op.args, tangent.wiring.wires, strict=True
        ):
            if source is not Source.GRADIENT or self.values[slot] is None:
                continue
            arg = tangent.params[slot]
            tensors = tensors_in(arg, self.values[slot])
            found = [given.get((slot, index)) for index in range(len(tensors))]
            if taker.optional and all(item is None for item in found):
                continue
            items = [_passed(arg, *pair) for pair in zip(tensors, found, strict=True)]
            by_slot[slot] = items if arg.kind is Kind.TENSORS else items[0]
        return by_slot


def _passed(arg: Param, tensor: Any, tangent: Any) -> Any:
    """What the jvp op gets as one tensor's tangent."""
    if isinstance(tensor, Parts):
        return dataclasses.replace(tensor, values=_passed(arg, tensor.values, None))
    if tangent is None:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    # That of a `mut` argument is about to be written, and the jvp op's gradient may save it.
    return tangent.to(tensor.dtype, copy=arg.mut and torch.is_grad_enabled())


def _shape_of(tensor: Any) -> tuple[int, ...] | None:
    return None if tensor is None else tuple(tensor.shape)
