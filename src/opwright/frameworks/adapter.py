"""What opwright needs from a framework.

The call module reads ordinary NumPy, torch and Paddle tensors by itself. It asks the adapter about
every other tensor, so an adapter alone is enough for a framework to work.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.errors import ArgumentError

Device = tuple[int, int]  # DLPack's device type, and an ordinal
CPU: Device = (1, 0)
CUDA = 2
ROCM = 10


def device_name(device: Device) -> str:
    if device == CPU:
        return "cpu"
    kind = {CUDA: "cuda", ROCM: "rocm"}.get(device[0], f"DLPack device type {device[0]}")
    return f"{kind}:{device[1]}"


class View(NamedTuple):
    """A tensor's memory. native/framework.cc reads the fields in this order."""

    tensor: Any  # what keeps the memory alive: the tensor given, or a conversion of it
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    device: Device
    readonly: bool = False
    gradient: bool = False  # using it now must be recorded


class Adapter(ABC):
    name: str
    fast_path = ""  # which of the call module's fast paths reads `ordinary_classes`
    ordinary_classes: tuple[type, ...] = ()

    @abstractmethod
    def owns(self, value: object) -> bool:
        """Whether `value` is one of this framework's tensors. Only its class may decide that."""

    @abstractmethod
    def view(self, tensor: Any, subject: str, written: bool) -> View:
        """The tensor's memory, converted if it must be and is not `written`.

        A refusal is an `ArgumentError` that starts with `subject`.
        """

    @abstractmethod
    def copy(self, tensor: Any) -> Any:
        """The same values in new memory, contiguous and aligned."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any: ...

    def device(self, value: object) -> Device | None:
        """The device that `value` names, if it is one of this framework's device objects."""
        return None

    def current_gpu(self) -> int:
        """The ordinal that a bare "cuda" means."""
        return 0

    def stream(self, device: Device) -> int:
        """The current stream on a GPU."""
        return 0

    def will_write(self, tensor: Any) -> None:  # noqa: B027
        """Tell autograd that `tensor` changes in place."""

    def records_gradient(self, tensor: Any) -> bool:
        return False

    def no_gradients(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def refuse_gradient(self, result: Any, inputs: Sequence[Any], message: str) -> Any:
        """`result` as a function of `inputs` whose gradient raises `GradientError`."""
        return result


def offers_exchange_api(tensor_class: type) -> bool:
    """Whether the class has DLPack's C exchange API as of version 1.3, with every entry."""
    import ctypes

    capsule = getattr(tensor_class, "__dlpack_c_exchange_api__", None)
    if "dlpack_exchange_api" not in repr(capsule):
        return False
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dlpack_exchange_api"
    )
    major, minor = (ctypes.c_uint32 * 2).from_address(address)
    return major == 1 and minor >= 3 and all((ctypes.c_void_p * 5).from_address(address + 16))


def refusal(subject: str, what: str, advice: str) -> ArgumentError:
    return ArgumentError(
        f"{subject} must be a dense tensor that holds its data, got {what}. {advice}"
    )
