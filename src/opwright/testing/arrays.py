"""The NumPy and SciPy values of a case."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.errors import UnavailableError
from opwright.frameworks.common.operator import map_tensors
from opwright.frameworks.numpy.adapter import ADAPTER
from opwright.frameworks.numpy.dtypes import as_stored
from opwright.schema.dtypes import DTYPES, INEXACT, NARROW
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Kind, Op, Param
from opwright.schema.samples import dense_strides
from opwright.testing.outcome import Untested


def dtype_of(name: str) -> np.dtype[Any]:
    try:
        return ADAPTER.dtype(name)
    except UnavailableError as error:
        raise Untested(str(error)) from None


def is_sparse(value: Any) -> bool:
    return hasattr(value, "indptr")


def is_inexact(tensor: Any) -> bool:
    return tensor.dtype.name in INEXACT


def epsilon(dtype: np.dtype[Any]) -> float:
    """The distance from 1 to the next value of a floating or complex dtype."""
    if DTYPES[dtype.name].in_numpy:
        return float(np.finfo(dtype).eps)
    return float(importlib.import_module("ml_dtypes").finfo(dtype).eps)


def entries(tensor: Any) -> Any:
    """The array that holds a tensor's values."""
    return tensor.data if is_sparse(tensor) else tensor


def with_entries(tensor: Any, values: Any) -> Any:
    if not is_sparse(tensor):
        return values
    return ADAPTER.make_csr(tensor.indptr.copy(), tensor.indices.copy(), values, tensor.shape, None)


def widened(array: Any) -> Any:
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def without_narrow(tensor: Any) -> Any:
    """In the dtype that its own computes in."""
    if tensor.dtype.name not in NARROW:
        return tensor
    return with_entries(tensor, entries(tensor).astype(DTYPES[tensor.dtype.name].compute))


def spoiled(tensor: Any) -> Any:
    """With values that no check should accept."""
    values = entries(tensor)
    if values.dtype == bool:
        return with_entries(tensor, ~values)
    bad = np.nan if is_inexact(values) else np.iinfo(values.dtype).max
    return with_entries(tensor, np.full_like(values, bad))


def random_values(rng: np.random.Generator, shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    values: Any
    if dtype.kind == "b":
        values = rng.integers(0, 2, shape)
    elif dtype.name not in INEXACT:
        values = rng.integers(1, 10, shape)
    elif dtype.kind == "c":
        values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    else:
        values = rng.standard_normal(shape)
    return as_stored(np.asarray(values), dtype)


def random_tensor(rng: np.random.Generator, info: TensorInfo, scale: int = 1) -> Any:
    if not info.indices:
        values = random_values(rng, info.shape, dtype_of(info.dtype))
        has_range = info.dtype in INEXACT and info.dtype not in NARROW
        return np.asarray(values * scale) if has_range else values
    if not importlib.util.find_spec("scipy"):
        raise Untested("sparse matrices need SciPy: pip install scipy")
    present = rng.random(info.shape) < rng.choice([0.1, 0.5, 0.9])
    crows = np.concatenate([[0], np.cumsum(present.sum(1))]).astype(info.indices)
    cols = np.nonzero(present)[1].astype(info.indices)
    values = random_values(rng, cols.shape, dtype_of(info.dtype))
    return ADAPTER.make_csr(crows, cols, values, info.shape, None)


def info_of(tensor: Any) -> TensorInfo:
    if is_sparse(tensor):
        return TensorInfo(tensor.dtype.name, tensor.shape, (0, 0), 0, tensor.indices.dtype.name)
    # As in a call, a size of one and an empty tensor have dense strides, whatever NumPy reports.
    dense = dense_strides(tensor.shape)
    strides = tuple(
        stride // tensor.itemsize if tensor.size and size > 1 else usual
        for size, stride, usual in zip(tensor.shape, tensor.strides, dense, strict=True)
    )
    return TensorInfo(tensor.dtype.name, tensor.shape, strides)


def spread(array: Any, last_step: int) -> Any:
    """The same values in a view that has gaps."""
    if is_sparse(array) or not array.ndim:
        return array
    steps = [2] * (array.ndim - 1) + [last_step]
    slices = [slice(0, size * step, step) for size, step in zip(array.shape, steps, strict=True)]
    room = np.zeros([part.stop + 1 for part in slices], array.dtype)
    view = room[tuple(slices)]
    view[...] = array
    return view


def copies(op: Op, args: Sequence[Any]) -> list[Any]:
    def copy(_: Param, tensor: Any) -> Any:
        return with_entries(tensor, np.array(entries(tensor), order="C"))

    return map_tensors(copy, op.args, args)


def _show_tensor(tensor: Any) -> str:
    text = f"{tensor.dtype.name}{list(tensor.shape)}"
    if is_sparse(tensor):
        return f"csr[{tensor.indices.dtype.name}] {text} with {tensor.nnz} entries"
    if not tensor.flags.c_contiguous:
        text += f" with strides {list(info_of(tensor).strides)}"
    if 0 < tensor.size <= 8:
        plain = widened(tensor) if is_inexact(tensor) else tensor
        text += " " + np.array2string(plain, precision=4, separator=", ")
    return " ".join(text.split())


def _show_argument(arg: Param, value: Any) -> str:
    if arg.tensor is None or value is None:
        return repr(value)
    if arg.kind is Kind.TENSORS:
        shown = ("None" if tensor is None else _show_tensor(tensor) for tensor in value)
        return f"[{', '.join(shown)}]"
    return _show_tensor(value)


def show_call(op: Op, args: Sequence[Any]) -> str:
    pairs = zip(op.args, args, strict=True)
    listed = ", ".join(f"{arg.name}={_show_argument(arg, value)}" for arg, value in pairs)
    return f"{op.name}({listed})"
