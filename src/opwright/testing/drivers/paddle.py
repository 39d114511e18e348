"""Calls a case from Paddle."""

from __future__ import annotations

from typing import Any

import paddle

from opwright.backends.base import Device
from opwright.backends.cpu import CPU
from opwright.frameworks.paddle import compat
from opwright.schema.dtypes import DTYPES
from opwright.schema.model import Op
from opwright.testing.drivers.base import Driver, Function, convertible
from opwright.testing.outcome import Untested


class Paddle(Driver):
    def place(self, device: Device) -> Any:
        if device == CPU:
            paddle.set_device("cpu")
            return paddle.CPUPlace()
        if not paddle.is_compiled_with_cuda():
            raise Untested("this Paddle has no CUDA")
        paddle.set_device(f"gpu:{device[1]}")
        return paddle.CUDAPlace(device[1])

    def dense(self, array: Any, place: Any) -> Any:
        dtype = DTYPES[array.dtype.name]
        is_wide_unsigned = dtype.kind == "uint" and dtype.bytes > 1  # its uint16 is bfloat16
        if is_wide_unsigned or not hasattr(paddle, dtype.name):
            raise Untested(f"Paddle has no {dtype.name} tensors")
        return paddle.to_tensor(convertible(array), place=place).astype(dtype.name)

    def compile(self, function: Function, op: Op) -> Function:
        has_sparse = any(param.csr for param in op.args + op.results)
        if has_sparse or not all(result.tensor for result in op.results):
            return function  # a static graph cannot hold it

        def with_writes(args: list[Any]) -> Any:
            """to_static finds a written tensor's new value only in the code that it converts."""
            return paddle.utils.map_structure(compat.convert_load, function(args))

        paddle.jit.not_to_static(with_writes)

        def model(args: list[Any]) -> Any:
            return with_writes(args)

        compiled: Function = paddle.jit.to_static(model, full_graph=True)
        return compiled

    def moves_host_tensors(self, compiled: bool) -> bool:
        return compiled


DRIVER = Paddle(paddle)
