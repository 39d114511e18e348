"""A user's call of an op, made through torch.ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opwright.frameworks.common.adapter import Adapter, not_csr, refusal
from opwright.frameworks.common.devices import find_device
from opwright.frameworks.common.gradient import in_place_refusal
from opwright.frameworks.common.operator import (
    Operator,
    map_tensors,
    returned,
    tensors_of,
    written_tensors,
)
from opwright.frameworks.common.tracing import checked_arguments, destinations
from opwright.frameworks.torch import helpers, tensors
from opwright.frameworks.torch.library import dispatch
from opwright.frameworks.torch.tools import fx
from opwright.schema.model import Op, Param


def call(adapter: Adapter, operator: Operator, given: Sequence[Any], out: Any, device: Any) -> Any:
    if tracer := fx.tracer_in([*given, out, device]):
        return fx.call(tracer, operator, given, out, device)
    op = operator.op
    args = checked_arguments(operator, given, "torch", torch.is_tensor, tensors.is_symbol)
    if device is not None and not isinstance(device, torch.device):
        _, found = find_device(op.name, device, adapter)
        device = tensors.torch_device(found)
    dense_args = map_tensors(lambda arg, tensor: _taken_apart(op, arg, tensor), op.args, args)
    results = dispatch(operator, dense_args, device)
    if op.writes and op.effects:  # torch drops a write that nothing reads
        helpers.keep(written_tensors(op, args))
    results = list(map(_as_declared, op.results, results))
    if out is not None:
        results = _copy_to_destinations(op, args, out, results)
    return returned(results)


def _taken_apart(op: Op, arg: Param, tensor: Any) -> Any:
    subject = f"{op.name}: '{arg.name}'"
    what = f"one with the layout {tensor.layout}"
    if not arg.csr:
        if tensor.layout != torch.strided:
            raise refusal(subject, what, "Pass x.to_dense().")
        return tensor
    if tensor.layout != torch.sparse_csr or tensor.ndim != 2:
        raise not_csr(subject, what, "Pass x.to_sparse_csr(), with two dimensions.")
    return tensors.to_parts(tensor)


def _as_declared(result: Param, value: Any) -> Any:
    if result.tensor is None:
        return value.item()
    return tensors.to_matrix(value) if result.csr and value is not None else value


def _copy_to_destinations(op: Op, args: Sequence[Any], out: Any, results: list[Any]) -> list[Any]:
    """The results, with each destination in place of the tensor that was copied to it."""
    pairs = destinations(op, out, results)
    if any(tensors.records_gradient(tensor) for pair in pairs for tensor in pair):
        recording = [
            arg.name for arg, value in tensors_of(op.args, args) if tensors.records_gradient(value)
        ]
        raise in_place_refusal(op, recording[0] if recording else str(op.out_keyword), "torch")
    copies = {id(result): destination.copy_(result) for destination, result in pairs}
    return map_tensors(lambda _, result: copies.get(id(result), result), op.results, results)
