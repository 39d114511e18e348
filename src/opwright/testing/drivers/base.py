"""What a test needs from a framework. The defaults are for those with a tape, as torch has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwright.backends.base import Device
from opwright.frameworks import dtype_name
from opwright.frameworks.common.lookup import adapter_named
from opwright.frameworks.common.operator import listed, tensors_in
from opwright.frameworks.numpy.adapter import ADAPTER as NUMPY
from opwright.schema.dtypes import DTYPES
from opwright.schema.model import Op, Param
from opwright.testing import arrays
from opwright.testing.gradients.slots import by_slot

Function = Callable[[list[Any]], Any]  # calls an op with a list of its arguments


def convertible(array: Any) -> Any:
    """The frameworks do not take the dtypes that NumPy gets from ml_dtypes."""
    return array if DTYPES[array.dtype.name].in_numpy else array.astype("float32")


class Driver(ABC):
    def __init__(self, framework: Any) -> None:
        self.framework = framework
        self.adapter = adapter_named(framework.__name__)

    @abstractmethod
    def place(self, device: Device) -> Any:
        """The framework's own object for a device. Raises `Untested` if it cannot use that."""

    @abstractmethod
    def dense(self, array: Any, place: Any) -> Any: ...

    @abstractmethod
    def compile(self, function: Function, op: Op) -> Function: ...

    def moves_host_tensors(self, compiled: bool) -> bool:
        """Whether such a call keeps every tensor on one device."""
        return False

    def needs_copies(self, op: Op, wanted: list[Any]) -> bool:
        """Whether `call` takes a function that writes to copies, and returns them with the results.

        A tape cannot follow a write to a tensor whose gradient is wanted.
        """
        return op.writes and bool(wanted)

    def tensor(self, array: Any, place: Any) -> Any:
        if not arrays.is_sparse(array):
            return self.dense(np.array(array, order="C"), place)
        parts = (array.indptr, array.indices, array.data)
        crows, cols, values = (self.dense(part.copy(), place) for part in parts)
        return self.adapter.make_csr(crows, cols, values, array.shape, None)

    def array(self, param: Param, tensor: Any) -> Any:
        if not param.csr:
            return self._dense_array(tensor)
        *parts, shape, _ = self.adapter.csr_parts(tensor, param.name)
        crows, cols, values = map(self._dense_array, parts)
        return NUMPY.make_csr(crows, cols, values, shape, None)

    def _dense_array(self, tensor: Any) -> Any:
        dtype = dtype_name(tensor)
        on_host = tensor.detach().cpu()
        if not DTYPES[dtype].in_numpy:
            on_host = on_host.to(self.framework.float32)
        return on_host.numpy().astype(dtype)

    def call(
        self,
        function: Function,
        op: Op,
        args: list[Any],
        wanted: list[Any],
        flowing: dict[int, Any],
    ) -> tuple[list[Any], Sequence[Any]]:
        """The `mut` arguments and the results, and the gradients of the `wanted` tensors.

        `flowing` has the gradient of each `mut` argument and result, by its slot.
        """
        for tensor in wanted:
            tensor.requires_grad = True
        if self.needs_copies(op, wanted):
            written, results = function(args)
        else:
            results = function(args)
            written = [value for arg, value in zip(op.args, args, strict=True) if arg.mut]
        changed = [*written, *listed(op, results)]
        values = by_slot(op, changed)
        outputs = []
        weights = []
        for slot, flowing_in in flowing.items():
            param = (op.args + op.results)[slot]
            made = tensors_in(param, values[slot])
            for output, weight in zip(made, tensors_in(param, flowing_in), strict=True):
                if output.requires_grad:
                    outputs.append(output)
                    weights.append(weight)
        if outputs:
            self.framework.autograd.backward(outputs, weights)
        return changed, [tensor.grad for tensor in wanted]
