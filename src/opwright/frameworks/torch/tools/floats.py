"""Lets a `float` attribute change under torch.compile, which would compile again for each value.

A float stays open in a graph only as a tensor. So such a call goes to a twin of the op in
torch.ops, which takes its floats as float64 tensors without dimensions, on the CPU.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.frameworks.torch import compat
from opwright.frameworks.torch.schema import lift_arguments, lower_arguments
from opwright.schema.model import Kind, Op, TensorType

_SCALAR = TensorType("float64", (), host=True)


def _open_slots(op: Op) -> list[int]:
    """Those of the floats on which no result's shape or presence can depend."""
    if op.infer:
        return []
    read = {name for param in op.args + op.results for item in param.shape for name in item.names()}
    for result in op.results:
        if result.condition:
            read.update(result.condition.expr.names())
    return [
        slot for slot, arg in enumerate(op.args) if arg.kind is Kind.FLOAT and arg.name not in read
    ]


def twin_of(op: Op) -> Op:
    """The declaration that gives the twin's schema."""
    args = list(op.args)
    for slot in _open_slots(op):
        args[slot] = dataclasses.replace(
            args[slot], kind=Kind.TENSOR, tensor=_SCALAR, has_default=False
        )
    return dataclasses.replace(op, args=tuple(args))


def needs_twin(op: Op, args: Sequence[Any]) -> bool:
    """A gradient op is given the tensors that its forward op's twin took."""
    for slot, (arg, value) in enumerate(zip(op.args, args, strict=True)):
        if arg.kind is not Kind.FLOAT:
            continue
        if isinstance(value, torch.Tensor):
            return True
        # A CUDA graph holds its kernels' arguments, so it needs a graph for each value anyway.
        if isinstance(value, torch.SymFloat) and slot in _open_slots(op):
            return not compat.makes_cuda_graphs()
    return False


def with_tensors(op: Op, args: Sequence[Any]) -> list[Any]:
    """The twin's arguments."""
    open_slots = _open_slots(op)
    changed = list(args)
    for slot, (arg, value) in enumerate(zip(op.args, args, strict=True)):
        is_tensor = isinstance(value, torch.Tensor)
        if slot in open_slots and value is not None and not is_tensor:
            # Compilers keep a float open in a product, and not in `torch.tensor`.
            changed[slot] = torch.ones((), dtype=torch.float64, device="cpu") * value
        elif arg.kind is Kind.FLOAT and slot not in open_slots and is_tensor:
            changed[slot] = value.item()
    return changed


def taking_tensors(op: Op, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """The twin's kernel, from the op's."""
    return functools.partial(_call_with_numbers, op, _open_slots(op), kernel)


def _call_with_numbers(op: Op, slots: list[int], kernel: Callable[..., Any], *flat: Any) -> Any:
    args, device = lift_arguments(op, flat)
    for slot in slots:
        if args[slot] is not None:
            args[slot] = args[slot].item()
    return kernel(*lower_arguments(op, args, device))
