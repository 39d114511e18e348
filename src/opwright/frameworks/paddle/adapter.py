"""Paddle tensors. Eager calls run directly, and those in a static graph go through the shim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import paddle

from opwright.backends.base import Device
from opwright.backends.cpu import CPU
from opwright.backends.plugin import running
from opwright.errors import UnavailableError
from opwright.frameworks.common.adapter import (
    Adapter,
    Csr,
    Recorder,
    View,
    framework_limit,
    not_csr,
    refusal,
)
from opwright.frameworks.common.exchange import exchange_api
from opwright.frameworks.common.values import as_items, dtype_name
from opwright.frameworks.paddle import compat, tensors
from opwright.schema.dtypes import DTYPES, INEXACT

if TYPE_CHECKING:
    from opwright.frameworks.common.operator import Operator
    from opwright.schema.model import Op

_DEVICE_CLASS = getattr(paddle.device, "Device", None)  # not in every release


def _layout_of(tensor: Any) -> str:
    if tensor.is_sparse_coo():
        return "COO"
    return "sparse" if tensor.is_sparse() else "dense"


def _is_distributed(value: object) -> bool:
    return isinstance(value, paddle.Tensor | paddle.pir.Value) and bool(value.is_dist())


class Paddle(Adapter):
    name = "paddle"

    def __init__(self) -> None:
        self.gpu_type = tensors.gpu_type()
        if exchange_api(paddle.Tensor):
            self._offer_fast_path()

    def _offer_fast_path(self) -> None:
        """The call module reads these."""
        self.fast_path = "paddle"
        self.ordinary_classes = (paddle.Tensor, compat.Parameter)
        self.tensor_class = paddle.Tensor
        self.thread_state = compat.thread_state
        self.grad_enabled = compat.grad_enabled
        self.empty_op = compat.empty
        self.dtypes = tuple(getattr(paddle, name, None) for name in DTYPES)
        self.nan_check_address = compat.nan_check_address(Path(paddle.__file__).parent)

    def owns(self, value: object) -> bool:
        return isinstance(value, paddle.Tensor)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        if tensor.is_dist():
            raise refusal(subject, "a distributed tensor", "Pass its local part.")
        if tensor.is_sparse() or tensor.is_selected_rows():
            raise refusal(subject, "a sparse tensor", "Pass x.to_dense().")
        shape = tuple(tensor.shape)
        if not tensor.is_dense() or (math.prod(shape) and not compat.is_initialized(tensor)):
            raise refusal(subject, "an uninitialised tensor", "Give it values first.")
        device = self.device(tensor.place)
        if device is None:
            raise refusal(subject, f"one on {tensor.place}", "Move it to the CPU or a CUDA GPU.")
        return View(
            tensor,
            tensor.data_ptr(),
            dtype_name(tensor),
            shape,
            tuple(stride * tensor.element_size() for stride in tensor.strides),
            device,
            gradient=tensors.records_gradient(tensor),
        )

    def copy(self, tensor: Any) -> Any:
        plain = tensor.detach()
        return plain.clone() if plain.is_contiguous() else plain.contiguous()

    def place(self, device: Device) -> Any:
        if running.is_plugged(device):
            return paddle.CustomPlace(running.plugin_of(device).name, device[1])
        return paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device[1])

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        place = self.place(device)
        # Paddle's check covers the result of its `empty` too, and would find old NaNs there.
        is_checked = dtype in INEXACT and compat.flags()["FLAGS_check_nan_inf"]
        try:
            if is_checked:
                return compat.full(list(shape), 0.0, getattr(paddle, dtype), place)
            return compat.empty(list(shape), getattr(paddle, dtype), place)
        except UnavailableError:
            raise
        except (AttributeError, RuntimeError) as error:
            raise framework_limit(
                f"Paddle cannot make a result of {dtype}{list(shape)}. "
                "Use another dtype or framework."
            ) from error

    def device(self, value: Any) -> Device | None:
        if type(value) is _DEVICE_CLASS:
            if value.type in ("cuda", "gpu"):
                return self.gpu_type, value.index or 0
            return CPU if value.type == "cpu" else None
        if not isinstance(value, compat.Place):
            return None
        if value.is_custom_place() and (plugin := running.started.get(value.custom_device_type())):
            return plugin.type, value.custom_device_id()
        if value.is_cpu_place() or value.is_cuda_pinned_place():
            return CPU
        return (self.gpu_type, value.gpu_device_id()) if value.is_gpu_place() else None

    def current_gpu(self) -> int:
        kind, _, ordinal = paddle.device.get_device().partition(":")
        return int(ordinal) if kind == "gpu" else 0

    def stream(self, device: Device) -> int:
        return tensors.current_stream(device[1])

    def will_write(self, tensor: Any) -> None:
        compat.bump_version(tensor)

    def csr_parts(self, matrix: Any, subject: str) -> Csr:
        if not matrix.is_sparse_csr() or len(matrix.shape) != 2:
            what = f"a {_layout_of(matrix)} tensor of the shape {list(matrix.shape)}"
            raise not_csr(subject, what, "Pass x.to_sparse_csr(), with two dimensions.")
        gradient = tensors.records_gradient(matrix)
        with paddle.no_grad():
            return Csr(
                matrix.crows(), matrix.cols(), matrix.values(), tuple(matrix.shape), gradient
            )

    def make_csr(
        self, crows: Any, cols: Any, values: Any, shape: tuple[int, ...], model: Any
    ) -> Any:
        return tensors.csr_matrix(crows, cols, values, shape)

    def traces(self, value: object) -> bool:
        if isinstance(value, paddle.pir.Value) or _is_distributed(value):
            return True
        return not paddle.in_dynamic_mode() and (self.owns(value) or self.device(value) is not None)

    def traces_without_tensors(self, op: Op, device: object) -> bool:
        return op.effects and not paddle.in_dynamic_mode()

    # These import their modules when they are first needed, since plain calls need none.

    def trace(self, operator: Operator, args: Sequence[Any], out: Any, device: Any) -> Any:
        if any(_is_distributed(item) for value in (*args, out) for item in as_items(value)):
            from opwright.frameworks.paddle import sharded

            return sharded.call(self, operator, args, out, device)
        from opwright.frameworks.paddle.graphs.static import call

        return call(self, operator, args, out, device)

    def autocast(self, operator: Operator, args: Sequence[Any]) -> list[Any] | None:
        from opwright.frameworks.common.autocast import autocast

        return autocast(operator.op, args, paddle.cast) if compat.mixes_precision() else None

    def recorder(self, operator: Operator) -> Recorder:
        from opwright.frameworks.paddle.autograd import recorder

        return recorder(operator)

    def check_recorded_write(self, tensor: Any, subject: str) -> None:
        from opwright.frameworks.paddle.autograd import check_writable

        check_writable(tensor, subject)


ADAPTER = Paddle()
