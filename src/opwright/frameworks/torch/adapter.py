"""torch tensors. Plain calls run directly, and traced or transformed ones go through torch.ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from opwright.backends.base import Device
from opwright.backends.cpu import CPU
from opwright.backends.cuda import CUDA
from opwright.backends.hip import ROCM
from opwright.errors import ArgumentError
from opwright.frameworks.common.adapter import Adapter, Csr, Recorder, View, not_csr, refusal
from opwright.frameworks.common.elementwise import keeps_layout
from opwright.frameworks.common.exchange import exchange_api
from opwright.frameworks.common.values import dtype_name
from opwright.frameworks.torch import compat, profiling, tensors

if TYPE_CHECKING:
    from opwright.frameworks.common.operator import Operator
    from opwright.schema.model import Op

_DEVICE_TYPES = ("cpu", "cuda")


def _is_intercepted() -> bool:
    """Whether something in this thread must see every op."""
    return bool(
        compat.dispatch_mode_count()
        or compat.pre_dispatch_mode_count()
        or compat.is_jit_tracing()
        or compat.is_transforming()
        or compat.in_dual_level()
    )


def _check_plain_memory(tensor: Any, subject: str) -> None:
    if tensors.is_wrapped(tensor):
        raise refusal(subject, "one wrapped by a torch.func transform", "Pass a plain tensor.")
    if tensors.dispatches_in_python(tensor):
        what = f"a {type(tensor).__name__}"
        raise refusal(subject, what, "Pass the plain tensor that it stands for.")
    if tensor.is_nested:
        raise refusal(subject, "a nested tensor", "Pass its parts, or pad it.")
    if tensor.layout != torch.strided:
        raise refusal(subject, f"one with the layout {tensor.layout}", "Pass x.to_dense().")
    if tensor.is_quantized:
        raise refusal(subject, "a quantized tensor", "Pass x.dequantize() or x.int_repr().")
    if tensor.device.type not in _DEVICE_TYPES:
        what = f"one on the device '{tensor.device}'"
        raise refusal(subject, what, "Move it to the CPU or a CUDA GPU.")


def _lazy_kind(tensor: Any) -> str | None:
    """What torch has yet to do to the tensor's memory to get its values."""
    if tensor.is_neg():
        return "negative"
    if tensor.is_conj():
        return "conjugate"
    return "zero" if compat.is_zero_tensor(tensor) else None


class Torch(Adapter):
    name = "torch"

    def __init__(self) -> None:
        self.gpu_type = ROCM if torch.version.hip else CUDA
        if exchange_api(torch.Tensor):
            self._offer_fast_path()

    def _offer_fast_path(self) -> None:
        """The call module reads these."""
        self.fast_path = "torch"
        self.ordinary_classes = (torch.Tensor, torch.nn.Parameter)
        self.tensor_class = torch.Tensor
        self.empty_like = torch.empty_like
        self.c_interface = compat.c_interface()
        self.grad_enabled = torch.is_grad_enabled
        self.is_tracing = compat.is_jit_tracing
        self.is_transforming = compat.is_transforming
        self.dispatch_globals = compat.globals_with("in_dispatch_mode")
        self.forward_ad_globals = compat.globals_with("dual_level")
        self.profiler_globals = compat.globals_with("profiler_enabled")
        self.profiler_range = compat.ProfilerRange

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        _check_plain_memory(tensor, subject)
        gradient = tensors.records_gradient(tensor)
        if kind := _lazy_kind(tensor):
            if written:
                raise ArgumentError(
                    f"{subject} is written in place, so it must hold its values, got a lazy "
                    f"{kind} view. Pass x.clone()."
                )
            tensor = self.copy(tensor)
        return View(
            tensor,
            tensor.data_ptr(),
            dtype_name(tensor),
            tuple(tensor.shape),
            tuple(stride * tensor.element_size() for stride in tensor.stride()),
            self.device(tensor.device) or CPU,
            gradient=gradient,
        )

    def copy(self, tensor: Any) -> Any:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        return copy.copy_(tensor.detach())

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=tensors.torch_device(device))

    def keeps_layout(self, operator: Operator) -> bool:
        return keeps_layout(operator)

    def with_strides(self, result: Any, strides: tuple[int, ...]) -> Any:
        return result.as_strided_(result.shape, strides)

    def copy_with_strides(self, result: Any, strides: tuple[int, ...]) -> Any:
        return result.new_empty_strided(result.shape, strides).copy_(result)

    def device(self, value: object) -> Device | None:
        if not isinstance(value, torch.device) or value.type not in _DEVICE_TYPES:
            return None
        if value.type == "cpu":
            return CPU
        ordinal = self.current_gpu() if value.index is None else value.index
        return self.gpu_type, ordinal

    def current_gpu(self) -> int:
        return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else 0

    def stream(self, device: Device) -> int:
        return int(torch.cuda.current_stream(device[1]).cuda_stream)

    def will_write(self, tensor: Any) -> None:
        torch.autograd.graph.increment_version(tensor)

    def csr_parts(self, matrix: Any, subject: str) -> Csr:
        if matrix.layout != torch.sparse_csr or matrix.ndim != 2 or matrix.dense_dim():
            what = f"the layout {matrix.layout} and the shape {list(matrix.shape)}"
            raise not_csr(subject, what, "Pass x.to_sparse_csr(), with two dimensions.")
        plain = matrix.detach()
        parts = (plain.crow_indices(), plain.col_indices(), plain.values())
        return Csr(*parts, tuple(matrix.shape), tensors.records_gradient(matrix))

    def make_csr(
        self, crows: Any, cols: Any, values: Any, shape: tuple[int, ...], model: Any
    ) -> Any:
        return torch.sparse_csr_tensor(crows, cols, values, shape, check_invariants=False)

    def traces(self, value: Any) -> bool:
        if isinstance(value, torch.device):
            return value.type == "meta" or _is_intercepted() or self._needs_profiler_range()
        if not isinstance(value, torch.Tensor) or value.is_nested:
            return tensors.is_symbol(value) or isinstance(value, torch.fx.Proxy)
        return (
            _is_intercepted()
            or value.is_meta
            or tensors.is_wrapped(value)
            or tensors.dispatches_in_python(value)
            or self._needs_profiler_range()
        )

    def _needs_profiler_range(self) -> bool:
        return not self.fast_path and profiling.needs_range()

    def traces_without_tensors(self, op: Op, device: object) -> bool:
        on_gpu = isinstance(device, str) and not device.strip().lower().startswith("cpu")
        return (op.effects or on_gpu) and _is_intercepted()

    # These import their modules when they are first needed, since plain calls need none.

    def trace(self, operator: Operator, args: Sequence[Any], out: Any, device: Any) -> Any:
        if self._needs_profiler_range():
            return profiling.call_in_range(operator, args, out, device)
        from opwright.frameworks.torch.traced import call

        op = operator.op
        if op.writes and (op.backward or op.jvp) and compat.is_transforming():
            from opwright.frameworks.torch.autograd.in_place import check_not_captured

            check_not_captured(op, args)
        return call(self, operator, args, out, device)

    def autocast(self, operator: Operator, args: Sequence[Any]) -> list[Any] | None:
        from opwright.frameworks.common.autocast import autocast
        from opwright.frameworks.common.operator import tensors_of

        device_types = {tensor.device.type for _, tensor in tensors_of(operator.op.args, args)}
        if not any(map(torch.is_autocast_enabled, device_types)):
            return None
        return autocast(operator.op, args, tensors.cast)

    def recorder(self, operator: Operator) -> Recorder:
        from opwright.frameworks.torch.autograd.node import recorder

        return recorder(operator)

    def check_recorded_write(self, tensor: Any, subject: str) -> None:
        from opwright.frameworks.torch.autograd.in_place import check_writable

        check_writable(tensor, subject)


ADAPTER = Torch()
