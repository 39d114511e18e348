"""What torch's dispatcher runs at the bottom: the op itself, or its shapes for fake tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from opwright import _native
from opwright.errors import ArgumentError
from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.elementwise import result_strides
from opwright.frameworks.common.operator import Operator, listed, map_tensors, tensors_of
from opwright.frameworks.common.tracing import solve_traced
from opwright.frameworks.common.values import dtype_name
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.schema import NUMBERS, lift_arguments, lower_results
from opwright.frameworks.torch.tensors import dense_part, to_matrix, to_parts
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Dim, Op, Param
from opwright.schema.samples import info_of

_CPU = torch.device("cpu")


def tensor_info(tensor: Any) -> TensorInfo:
    if isinstance(tensor, Parts):
        return TensorInfo(dtype_name(tensor.values), tensor.shape, indices=dtype_name(tensor.cols))
    return TensorInfo(dtype_name(tensor), tuple(tensor.shape))


def _device_of(op: Op, args: Sequence[Any], named: Any) -> Any:
    """That of the call's tensors, or else the one that `device=` names, or else the CPU."""
    devices = {
        arg.name: dense_part(tensor).device
        for arg, tensor in tensors_of(op.args, args)
        if arg.tensor and not arg.tensor.host
    }
    if len(set(devices.values())) > 1:
        found = ", ".join(f"'{name}' on {device}" for name, device in devices.items())
        raise ArgumentError(
            f"{op.name}: its tensors must be on one device, got {found}. Move them."
        )
    return next(iter(devices.values()), named or _CPU)


def _is_same_in_torch_ops(op: Op) -> bool:
    """Whether its arguments and results cross the dispatcher as they are."""
    if op.device_keyword or any(param.csr or param.condition for param in op.args + op.results):
        return False
    return all(result.tensor for result in op.results)


def real(operator: Operator) -> Any:
    op = operator.op
    run = functools.partial(_native.call_direct, operator.function)
    if _is_same_in_torch_ops(op):
        return run

    def kernel(*flat: Any) -> Any:
        args, named = lift_arguments(op, flat)
        device = _device_of(op, args, named)
        if device.type == "meta":
            return fake(operator, *flat)
        args = map_tensors(lambda arg, value: to_matrix(value) if arg.csr else value, op.args, args)
        keywords = {op.device_keyword: device} if op.device_keyword else {}
        results = listed(op, run(*args, **keywords))
        return lower_results(op, map(_dispatchable, op.results, results), device)

    return kernel


def _dispatchable(result: Param, value: Any) -> Any:
    if result.tensor is None:
        return torch.tensor(value, dtype=NUMBERS[result.kind], device=_CPU)
    if value is None or not result.csr:
        return value
    parts = to_parts(value)
    return Parts(
        _unviewed(parts.crows), _unviewed(parts.cols), _unviewed(parts.values), parts.shape
    )


def _unviewed(part: Any) -> Any:
    """A part of a sparse matrix is a view of it, which a result must not be."""
    return part.new_empty(0).set_(part)


def fake(operator: Operator, *flat: Any) -> Any:
    op = operator.op
    args, named = lift_arguments(op, flat)
    device = _device_of(op, args, named)
    solution = solve_traced(operator, args, tensor_info)
    results = _FakeResults(op, op.types(solution.combination), device)
    made = list(map(results.make, op.results, solution.shapes))
    if strides := result_strides(operator, args, _holds):
        made = [
            None if result is None else result.as_strided_(result.shape, strides) for result in made
        ]
    return lower_results(op, made, device)


def _holds(comparison: Any) -> bool:
    """Of sizes that may be symbols. False if it turns on data."""
    if isinstance(comparison, bool):
        return comparison
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # it imports sympy

    return bool(guard_or_false(comparison))


class _FakeResults:
    """Makes the results of one call, without their data."""

    def __init__(self, op: Op, types: dict[str, str], device: Any) -> None:
        self.op = op
        self.types = types
        self.device = device
        self._dynamic_sizes: dict[str, Any] = {}

    def make(self, result: Param, shape: Any) -> Any:
        if result.tensor is None:
            return torch.empty((), dtype=NUMBERS[result.kind], device=_CPU)
        if shape is None:
            return None
        if isinstance(shape, list):
            return [self.make(result, item) for item in shape]
        info = info_of(result.tensor, self.types, ())
        on_host = result.tensor.host and self.device.type != "meta"

        def empty(sizes: Any, dtype: str) -> Any:
            device = _CPU if on_host else self.device
            return torch.empty(sizes, dtype=getattr(torch, dtype), device=device)

        if result.csr:
            entries = self._dynamic_size(f"{result.name}.nnz")
            crows = empty([shape[0] + 1], info.indices)
            return Parts(crows, empty([entries], info.indices), empty([entries], info.dtype), shape)
        dynamic_names = (item.text for item in result.shape if item.kind is Dim.DYNAMIC)
        sizes = [
            self._dynamic_size(next(dynamic_names)) if isinstance(size, int) and size < 0 else size
            for size in shape
        ]
        return empty(sizes, info.dtype)

    def _dynamic_size(self, name: str) -> Any:
        """The symbol for a size that depends on data. Results that share the size share it."""
        if self.device.type == "meta" and compat.active_fake_mode() is None:
            raise ArgumentError(
                f"{self.op.name}: the size '{name}' depends on data, which meta tensors do not "
                "hold. Pass real or fake tensors."
            )
        if name not in self._dynamic_sizes:
            self._dynamic_sizes[name] = torch.library.get_ctx().new_dynamic_size()
        return self._dynamic_sizes[name]
