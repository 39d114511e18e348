"""Runs a kernel on memory that shows what it wrote: every tensor lies within a known filling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright import frameworks
from opwright.frameworks import device_array, plugged
from opwright.frameworks.adapter import CPU, Adapter, Csr, Device, View
from opwright.frameworks.numpy import ADAPTER as NUMPY
from opwright.frameworks.operator import Operator, listed, map_tensors, tensors_in
from opwright.schema.model import Param
from opwright.testing.arrays import dtype_of, is_sparse
from opwright.testing.compare import changed_params, position
from opwright.testing.outcome import Failed

_MARGIN = 4096  # bytes on either side


class Guarded:
    def __init__(self, like: Any, filling: int, shift: int, device: Device, copy: bool) -> None:
        """It is laid out as `like` is, and starts `shift` elements past alignment."""
        reaches = [(size - 1) * step for size, step in zip(like.shape, like.strides, strict=True)]
        below = -sum(min(reach, 0) for reach in reaches) if like.size else 0
        span = sum(map(abs, reaches)) + like.itemsize if like.size else 0
        room = np.full(span + 2 * _MARGIN + 512, filling, np.uint8)
        self.raw = room[-room.ctypes.data % 256 :]
        self.start = _MARGIN + -(-below // 256) * 256 + shift * like.itemsize
        self.dtype, self.shape, self.strides, self.device = (
            like.dtype,
            like.shape,
            like.strides,
            device,
        )
        if copy:
            self.array[...] = like
        self.before, self.base = self.raw.copy(), self.raw.ctypes.data
        self.remote: Any = None
        if plugged.is_plugged(device):
            self.remote = device_array.upload(self.raw, device)
            self.base = self.remote.address
        elif device != CPU:
            import torch

            self.remote = torch.from_numpy(self.raw).to(f"cuda:{device[1]}")
            self.base = self.remote.data_ptr()

    @property
    def array(self) -> Any:
        return np.ndarray(self.shape, self.dtype, self.raw, self.start, self.strides)

    def bytes_of(self, raw: Any) -> Any:
        """The tensor's bytes within an array like `raw`, with a last axis for each element's."""
        shape = (*self.shape, self.dtype.itemsize)
        return np.ndarray(shape, raw.dtype, raw, self.start, (*self.strides, 1))

    def fetch(self) -> Guarded:
        if self.remote is not None:
            self.raw[:] = (
                self.remote if plugged.is_plugged(self.device) else self.remote.cpu()
            ).numpy()
        return self

    def stray_write(self, name: str, writable: bool) -> str | None:
        changed = self.raw != self.before
        if not writable and (inside := self.bytes_of(changed).any(-1)).any():
            at = position(np.flatnonzero(inside)[0], self.shape)
            return f"{name}{at} was written, and {name} is not 'mut'"
        self.bytes_of(changed)[...] = False
        if not changed.any():
            return None
        first, last = (np.flatnonzero(changed)[[0, -1]] - self.start) // self.dtype.itemsize
        reach = f"element {first}" if first == last else f"elements {first} to {last}"
        return f"{name} has {self.array.size} element(s), and the kernel wrote to {reach}"


class Sparse:
    def __init__(self, parts: Sequence[Guarded], shape: tuple[int, ...]) -> None:
        self.parts, self.shape, self.dtype = parts, shape, parts[2].dtype


class _Guarding(Adapter):
    name = "opwright test"
    filling, shift, place = 0, 0, CPU

    def guard(self, like: Any, device: Device, copy: bool = True) -> Guarded:
        return Guarded(like, self.filling, self.shift, device, copy)

    def owns(self, value: object) -> bool:
        return isinstance(value, Guarded | Sparse)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        return View(
            tensor,
            tensor.base + tensor.start,
            tensor.dtype.name,
            tensor.shape,
            tensor.strides,
            tensor.device,
        )

    def copy(self, tensor: Any) -> Any:
        return self.guard(np.array(tensor.array, order="C"), tensor.device)

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        return self.guard(np.empty(shape, dtype_of(dtype)), device, copy=False)

    def device(self, value: object) -> Device | None:
        return self.place if value is self else None

    def csr_parts(self, matrix: Any, subject: str) -> Csr:
        crows, cols, values = matrix.parts
        return Csr(crows, cols, values, matrix.shape)

    def make_csr(
        self, crows: Any, cols: Any, values: Any, shape: tuple[int, ...], model: Any
    ) -> Any:
        return Sparse((crows, cols, values), shape)

    def to_host(self, tensor: Any) -> Any:
        return self.guard(tensor.fetch().array, CPU)


_ADAPTER = _Guarding()
frameworks.register(_ADAPTER)


def _named(params: Sequence[Param], values: Sequence[Any]) -> list[tuple[Param, str, Guarded]]:
    named = []
    for param, value in zip(params, values, strict=True):
        for index, tensor in enumerate(tensors_in(param, value)):
            name = f"{param.name}[{index}]" if isinstance(value, list) else param.name
            if isinstance(tensor, Sparse):
                names = (f"{name}.{part}" for part in ("crows", "cols", "values"))
                named += [(param, *pair) for pair in zip(names, tensor.parts, strict=True)]
            else:
                named.append((param, name, tensor))
    return named


class Run:
    """One call. It raises `Failed` for a write outside what the kernel may write."""

    def __init__(
        self, operator: Operator, args: Sequence[Any], device: Device, filling: int, shift: int
    ) -> None:
        op = operator.op
        _ADAPTER.filling, _ADAPTER.shift, _ADAPTER.place = filling, shift, device

        def guarded(arg: Param, array: Any) -> Any:
            place = CPU if arg.tensor and arg.tensor.host else device
            if not is_sparse(array):
                return _ADAPTER.guard(array, place)
            parts = array.indptr, array.indices, array.data
            return Sparse([_ADAPTER.guard(part, place) for part in parts], array.shape)

        def plain(_: Param, tensor: Any) -> Any:
            if not isinstance(tensor, Sparse):
                return tensor.array
            crows, cols, values = (part.array for part in tensor.parts)
            return NUMPY.make_csr(crows, cols, values, tensor.shape, None)

        given = map_tensors(guarded, op.args, args)
        keywords = {op.device_keyword: _ADAPTER} if op.device_keyword else {}
        results = listed(op, operator.function(*given, **keywords))
        for param, name, tensor in _named(op.args + op.results, given + results):
            if fault := tensor.fetch().stray_write(name, param.mut or param in op.results):
                raise Failed("write out of bounds", fault)
        written = [value for arg, value in zip(op.args, given, strict=True) if arg.mut]
        self.values = map_tensors(plain, changed_params(op), written + results)
        # For each result, the elements that still hold the filling.
        self.untouched = {
            name: (tensor.bytes_of(tensor.raw) == filling).all(-1)
            for _, name, tensor in _named(op.results, results)
        }


def check_written(first: Run, second: Run) -> None:
    """A kernel may write a value that equals one filling, but not both."""
    for name, untouched in first.untouched.items():
        other = second.untouched.get(name)
        if (
            other is not None
            and other.shape == untouched.shape
            and (both := untouched & other).any()
        ):
            at = position(np.flatnonzero(both)[0], both.shape)
            raise Failed(
                "result left unwritten",
                f"{name}{at} is never written ({both.sum()} of {both.size} are not)",
            )
