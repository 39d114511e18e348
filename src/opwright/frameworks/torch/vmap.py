"""An op under torch.func.vmap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from opwright.errors import ArgumentError
from opwright.frameworks.common.batching import (
    Folding,
    find_folding,
    has_batch,
    inherits_batch,
    takes_whole_batch,
)
from opwright.frameworks.common.operator import Operator, map_tensors, tensors_of
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.kernels import tensor_info
from opwright.frameworks.torch.schema import (
    by_argument,
    lift_arguments,
    lift_results,
    lower_arguments,
    lower_results,
)
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Kind, Op, Param


class _Operand(NamedTuple):
    tensor: Any
    is_mapped: bool  # its first size is then the batch's


def rule(operator: Operator, overload: Any, info: Any, in_dims: Sequence[Any], *flat: Any) -> Any:
    """The results, and the dimension of each that is the batch."""
    op = operator.op
    args, device = lift_arguments(op, flat)
    # The first of a sparse argument's values in torch.ops speaks for them all.
    dims = [next(iter(group), None) for group in by_argument(op, in_dims)]
    _check_stackable(op, dims)
    operands = list(map(_operands, op.args, args, dims))
    mapped = {arg.name for arg, operand in tensors_of(op.args, operands) if operand.is_mapped}
    for arg, operand in tensors_of(op.args, operands):
        if arg.mut and not operand.is_mapped:
            raise ArgumentError(
                f"{op.name}: '{arg.name}' is written in place, so vmap must map over it as it "
                f"does over '{min(mapped)}'. Give it a batch of its own."
            )
    size = info.batch_size
    if takes_whole_batch(op, mapped) and inherits_batch(operator):
        results = _call_once(op, overload, operands, device, size)
    elif folding := find_folding(operator, operands, _case_info, _is_mapped, size, torch.movedim):
        results = _call_folded(op, overload, operands, device, size, folding)
    else:
        results = _call_for_each_case(op, overload, operands, device, size)
    return results, compat.tree_map(lambda result: None if result is None else 0, results)


def _check_stackable(op: Op, dims: Sequence[Any]) -> None:
    mapped_args = [arg for arg, dim in zip(op.args, dims, strict=True) if dim is not None]
    for param in (*mapped_args, *op.results):
        if param.csr or param.dynamic:
            raise ArgumentError(
                f"{op.name}: vmap cannot stack '{param.name}', whose size depends on data. "
                "Call the op in a loop."
            )


def _operands(arg: Param, value: Any, dim: Any) -> Any:
    """The argument, with an `_Operand` for each tensor."""
    if arg.tensor is None or value is None:
        return value
    if arg.kind is not Kind.TENSORS:
        return _batch_first(value, dim)
    pairs = zip(value, dim or [None] * len(value), strict=True)
    return [None if tensor is None else _batch_first(tensor, own) for tensor, own in pairs]


def _batch_first(tensor: Any, dim: int | None) -> _Operand:
    return _Operand(tensor, False) if dim is None else _Operand(tensor.movedim(dim, 0), True)


def _is_mapped(operand: _Operand) -> bool:
    return operand.is_mapped


def _case_info(operand: _Operand) -> TensorInfo:
    info = tensor_info(operand.tensor)
    return info._replace(shape=info.shape[1:]) if operand.is_mapped else info


def _call_once(op: Op, overload: Any, operands: list[Any], device: Any, size: int) -> Any:
    def with_batch(arg: Param, operand: _Operand) -> Any:
        if operand.is_mapped or not has_batch(arg):
            return operand.tensor
        return operand.tensor.expand(size, *operand.tensor.shape)

    results = _call(op, overload, map_tensors(with_batch, op.args, operands), device)
    return _with_batch_if_absent(results, size)


def _with_batch_if_absent(results: Any, size: int) -> Any:
    """The empty tensor that stands for an absent result has no batch yet."""

    def with_batch(result: Any) -> Any:
        is_absent = result is not None and result.dtype == torch.bool and result.shape == (0,)
        return result.expand(size, 0) if is_absent and size > 0 else result

    return compat.tree_map(with_batch, results)


def _call_folded(
    op: Op, overload: Any, operands: list[Any], device: Any, size: int, folding: Folding
) -> Any:
    written = []

    def fold(arg: Param, operand: _Operand, axis: int | None) -> Any:
        tensor = operand.tensor
        if axis is None:
            return tensor
        if not operand.is_mapped:
            tensor = tensor.expand(size, *tensor.shape)
        folded = folding.folded(tensor, axis)
        if arg.mut:  # folding may have copied it
            written.append((tensor, folded, axis))
        return folded

    lowered = _call(op, overload, folding.arguments(operands, fold), device)
    for tensor, folded, axis in written:
        tensor.copy_(folding.unfolded(folded, axis))
    results = folding.results(lift_results(op, lowered, folding.shapes))
    return _with_batch_if_absent(lower_results(op, results, device), size)


def _call_for_each_case(op: Op, overload: Any, operands: list[Any], device: Any, size: int) -> Any:
    def call_case(index: int) -> Any:
        def of_case(_: Param, operand: _Operand) -> Any:
            return operand.tensor[index] if operand.is_mapped else operand.tensor

        return _call(op, overload, map_tensors(of_case, op.args, operands), device)

    if size == 0:
        raise ArgumentError(f"{op.name}: vmap calls it once for each case, and there is none.")
    cases = [call_case(index) for index in range(size)]
    return compat.tree_map(lambda *results: torch.stack(results), *cases) if op.results else None


def _call(op: Op, overload: Any, args: list[Any], device: Any) -> Any:
    """Moving the batch first may leave a tensor that the op cannot write as it lies."""
    copies = []

    def writable(arg: Param, tensor: Any) -> Any:
        assert arg.tensor
        if not arg.mut or arg.tensor.strided:
            return tensor
        contiguous = tensor.contiguous()
        if contiguous is not tensor:
            copies.append((tensor, contiguous))
        return contiguous

    results = overload(*lower_arguments(op, map_tensors(writable, op.args, args), device))
    for tensor, contiguous in copies:
        tensor.copy_(contiguous)
    return results
