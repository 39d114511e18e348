"""NumPy's form of a dtype."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from opwright.errors import UnavailableError
from opwright.schema.dtypes import DTYPES


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Importing ml_dtypes teaches NumPy the names that it lacks, such as bfloat16."""
    if name in DTYPES and DTYPES[name].lanes > 1:
        raise UnavailableError(
            f"NumPy has no {name}, even with ml_dtypes. Pass torch tensors, or declare uint8."
        )
    if name in DTYPES and not DTYPES[name].in_numpy:
        try:
            importlib.import_module("ml_dtypes")
        except ImportError as error:
            raise UnavailableError(
                f"NumPy needs ml_dtypes for {name}: pip install ml_dtypes"
            ) from error
    return np.dtype(name)


def as_stored(values: Any, dtype: np.dtype[Any]) -> Any:
    """What a tensor of `dtype` holds once a kernel has stored `values` in it."""
    if (largest := DTYPES[dtype.name].saturates_at) is not None:
        # ml_dtypes gives NaN for what is too large.
        values = np.clip(values.astype(np.float32), -largest, largest)
    if dtype.name == "float8_e8m0fnu":
        # ml_dtypes gives NaN for zero and less, and rounds what is just above 2**-127 down.
        sizes = np.abs(values.astype(np.float32))
        values = np.where(sizes <= 2.0**-127, 2.0**-127, np.maximum(sizes, 2.0**-126))
    return values.astype(dtype)
