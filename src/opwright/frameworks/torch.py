"""torch tensors in eager mode."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from opwright.errors import ArgumentError, GradientError
from opwright.frameworks.adapter import (
    CPU,
    CUDA,
    ROCM,
    Adapter,
    Device,
    View,
    offers_exchange_api,
    refusal,
)

_EAGER_ONLY = "This version runs in eager mode only: call the op outside it."


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: list[Any], message: str, *inputs: Any) -> Any:
        ctx.message = message
        return result[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise GradientError(ctx.message)


def _tracer() -> str | None:
    """What is recording a graph, in which the op's result would be a constant."""
    if torch._C._is_tracing():
        return "torch.jit.trace"
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if proxies and proxies.get_proxy_mode() is not None:
        return "make_fx or torch.export"
    return None


def _oddity(tensor: Any) -> tuple[str, str] | None:
    """What kind of tensor without plain memory this is, and what to do about it."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(
        tensor
    ):
        return "one wrapped by a torch.func transform", _EAGER_ONLY
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        return f"a {type(tensor).__name__}", "Pass the plain tensor that it stands for."
    if tensor.is_nested:
        return "a nested tensor", "Pass its parts, or pad it."
    if tensor.layout != torch.strided:
        return f"one with the layout {tensor.layout}", "Pass x.to_dense()."
    if tensor.is_quantized:
        return "a quantized tensor", "Pass x.dequantize() or x.int_repr()."
    if tensor.device.type not in ("cpu", "cuda"):
        return f"one on the device '{tensor.device}'", "Move it to the CPU or a CUDA GPU."
    return None


class Torch(Adapter):
    name = "torch"

    # For the fast path.
    tensor_class = torch.Tensor
    dispatch_globals = vars(_python_dispatch)
    forward_ad_globals = vars(forward_ad)

    def __init__(self) -> None:
        self.empty_like = torch.empty_like
        self.grad_enabled = torch.is_grad_enabled
        self.is_tracing = torch._C._is_tracing
        if offers_exchange_api(torch.Tensor):
            self.fast_path, self.ordinary_classes = "torch", (torch.Tensor, torch.nn.Parameter)

    def owns(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        if tracer := _tracer():
            raise ArgumentError(
                f"{subject} is being traced by {tracer}, which would make the result a constant. "
                f"{_EAGER_ONLY}"
            )
        if oddity := _oddity(tensor):
            raise refusal(subject, *oddity)
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise ArgumentError(
                f"{subject} is a forward-mode dual, whose tangent would be lost. Pass its primal."
            )
        gradient = self.records_gradient(tensor)
        lazy = {
            "negative": tensor.is_neg(),
            "conjugate": tensor.is_conj(),
            "zero": tensor._is_zerotensor(),
        }
        if kind := next((name for name, is_set in lazy.items() if is_set), None):
            if written:
                raise ArgumentError(
                    f"{subject} is written in place, so it must hold its values, got a lazy "
                    f"{kind} view. Pass x.clone()."
                )
            tensor = self.copy(tensor)
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        dtype = str(tensor.dtype).removeprefix("torch.")
        device = self.device(tensor.device) or CPU
        return View(
            tensor, tensor.data_ptr(), dtype, tuple(tensor.shape), strides, device, False, gradient
        )

    def copy(self, tensor: Any) -> Any:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(
            tensor.detach()
        )

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        where = "cpu" if device == CPU else f"cuda:{device[1]}"
        return torch.empty(shape, dtype=getattr(torch, dtype), device=where)

    def device(self, value: object) -> Device | None:
        if not isinstance(value, torch.device) or value.type not in ("cpu", "cuda"):
            return None
        if value.type == "cpu":
            return CPU
        return (
            ROCM if torch.version.hip else CUDA,
            self.current_gpu() if value.index is None else value.index,
        )

    def current_gpu(self) -> int:
        return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else 0

    def stream(self, device: Device) -> int:
        return int(torch.cuda.current_stream(device[1]).cuda_stream)

    def will_write(self, tensor: Any) -> None:
        torch.autograd.graph.increment_version(tensor)

    def records_gradient(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad and torch.is_grad_enabled())

    def no_gradients(self) -> contextlib.AbstractContextManager[object]:
        context: contextlib.AbstractContextManager[object] = torch.no_grad()
        return context

    def refuse_gradient(self, result: Any, inputs: Sequence[Any], message: str) -> Any:
        return _NoGradient.apply([result], message, *inputs)


ADAPTER = Torch()
