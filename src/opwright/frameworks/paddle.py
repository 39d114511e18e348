"""Paddle tensors in dynamic mode."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import paddle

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


class _NoGradient(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: Any, message: str, *inputs: Any) -> Any:
        ctx.message = message
        return result()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise GradientError(ctx.message)


class Paddle(Adapter):
    name = "paddle"
    tensor_class = paddle.Tensor

    def __init__(self) -> None:
        self.grad_enabled = paddle.base.core._has_grad
        if offers_exchange_api(paddle.Tensor):
            self.fast_path = "paddle"
            self.ordinary_classes = (paddle.Tensor, paddle.base.framework.EagerParamBase)

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        if tensor.is_dist():
            raise refusal(subject, "a distributed tensor", "Pass its local part.")
        if tensor.is_sparse() or tensor.is_selected_rows():
            raise refusal(subject, "a sparse tensor", "Pass x.to_dense().")
        shape = tuple(tensor.shape)
        if not tensor.is_dense() or (math.prod(shape) and not tensor._is_initialized()):
            raise refusal(subject, "an uninitialised tensor", "Give it values first.")
        device = self.device(tensor.place)
        if device is None:
            raise refusal(subject, f"one on {tensor.place}", "Move it to the CPU or a CUDA GPU.")
        strides = tuple(stride * tensor.element_size() for stride in tensor.strides)
        dtype = str(tensor.dtype).removeprefix("paddle.")
        return View(
            tensor,
            tensor.data_ptr(),
            dtype,
            shape,
            strides,
            device,
            False,
            self.records_gradient(tensor),
        )

    def copy(self, tensor: Any) -> Any:
        plain = tensor.detach()
        return plain.clone() if plain.is_contiguous() else plain.contiguous()

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device[1])
        try:
            return paddle._C_ops.empty(list(shape), getattr(paddle, dtype), place)
        except (AttributeError, RuntimeError) as error:
            raise ArgumentError(
                f"Paddle cannot make a result of {dtype}{list(shape)}. "
                "Use another dtype or framework."
            ) from error

    def device(self, value: Any) -> Device | None:
        if type(value) is getattr(paddle.device, "Device", None):
            return (
                CPU
                if value.type == "cpu"
                else (CUDA, value.index or 0)
                if value.type in ("gpu", "cuda")
                else None
            )
        if not isinstance(value, paddle.base.core.Place):
            return None
        if value.is_cpu_place() or value.is_cuda_pinned_place():
            return CPU
        return (
            (ROCM if paddle.is_compiled_with_rocm() else CUDA, value.gpu_device_id())
            if value.is_gpu_place()
            else None
        )

    def current_gpu(self) -> int:
        kind, _, ordinal = paddle.device.get_device().partition(":")
        return int(ordinal) if kind == "gpu" else 0

    def stream(self, device: Device) -> int:
        return int(
            paddle.device.current_stream(paddle.CUDAPlace(device[1])).stream_base.cuda_stream
        )

    def will_write(self, tensor: Any) -> None:
        tensor._bump_inplace_version()

    def records_gradient(self, tensor: Any) -> bool:
        return bool(not tensor.stop_gradient and paddle.is_grad_enabled())

    def no_gradients(self) -> contextlib.AbstractContextManager[object]:
        context: contextlib.AbstractContextManager[object] = paddle.no_grad()
        return context

    def refuse_gradient(self, result: Any, inputs: Sequence[Any], message: str) -> Any:
        if not (result.is_floating_point() or result.is_complex()):
            return result
        return _NoGradient.apply(lambda: result, message, *inputs)


ADAPTER = Paddle()
