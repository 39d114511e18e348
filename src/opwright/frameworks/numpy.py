"""NumPy arrays, with bfloat16 and the 8-bit floats from ml_dtypes."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from opwright.errors import ArgumentError, UnavailableError
from opwright.frameworks.adapter import CPU, Adapter, Device, View, device_name, refusal


class NumPy(Adapter):
    name = "numpy"

    def __init__(self) -> None:
        core = {"1": "core", "2": "_core"}.get(np.__version__.partition(".")[0])
        if core:
            self.array_api = importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API
            self.fast_path, self.ordinary_classes = "numpy", (np.ndarray,)

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        if type(tensor).__module__.startswith("numpy.ma") or hasattr(tensor, "_mask"):
            raise refusal(
                subject, "a masked array", "Pass x.filled(value), or x.data to ignore the mask."
            )
        array = tensor if isinstance(tensor, np.ndarray) else np.asarray(tensor)
        if not array.dtype.isnative:
            if written:
                raise ArgumentError(
                    f"{subject} is written in place, so it must be in native byte order, got the "
                    f"byte-swapped {array.dtype.str}. Pass x.astype(x.dtype.newbyteorder('='))."
                )
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        readonly = not array.flags.writeable or isinstance(tensor, np.generic)
        return View(
            array, array.ctypes.data, array.dtype.name, array.shape, array.strides, CPU, readonly
        )

    def copy(self, tensor: Any) -> Any:
        return np.array(tensor, order="C")

    def dtype(self, name: str) -> np.dtype[Any]:
        if name.startswith(("bfloat", "float8")):
            try:
                importlib.import_module("ml_dtypes")
            except ImportError as error:
                raise UnavailableError(
                    f"NumPy needs ml_dtypes for {name}: pip install ml_dtypes"
                ) from error
        return np.dtype(name)

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        if device != CPU:
            raise ArgumentError(
                f"NumPy cannot allocate on {device_name(device)}. Pass torch or Paddle tensors."
            )
        return np.empty(shape, self.dtype(dtype))


ADAPTER = NumPy()
