"""What kind of torch tensor a value is, and a CSR matrix as its parts."""

from __future__ import annotations

from typing import Any

import torch

from opwright.backends.base import Device
from opwright.backends.cpu import CPU
from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.values import dtype_name
from opwright.frameworks.torch import compat
from opwright.schema.dtypes import INEXACT


def is_symbol(value: object) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def is_wrapped(tensor: Any) -> bool:
    """Whether a torch.func transform has wrapped it."""
    return bool(
        compat.is_functorch_wrapped(tensor)
        or compat.is_legacy_batched(tensor)
        or compat.is_functional_tensor(tensor)
    )


def dispatches_in_python(tensor: Any) -> bool:
    return bool(compat.dispatch_keys(tensor).has(compat.DispatchKey.Python))


def is_inexact(tensor: Any) -> bool:
    return dtype_name(tensor) in INEXACT


def records_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def torch_device(device: Device) -> Any:
    return torch.device("cpu") if device == CPU else torch.device("cuda", device[1])


def cast(tensor: Any, dtype: str) -> Any:
    return tensor.to(getattr(torch, dtype))


def to_parts(matrix: Any) -> Parts:
    return Parts(matrix.crow_indices(), matrix.col_indices(), matrix.values(), tuple(matrix.shape))


def to_matrix(parts: Parts) -> Any:
    return torch.sparse_csr_tensor(
        parts.crows, parts.cols, parts.values, parts.shape, check_invariants=False
    )


def dense_part(tensor: Any) -> Any:
    """The values of a sparse matrix that is taken apart, or else the tensor itself."""
    return tensor.values if isinstance(tensor, Parts) else tensor
