"""JAX arrays. Every call, eager or traced, goes through XLA's FFI."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from opwright.backends.base import Device
from opwright.backends.cpu import CPU
from opwright.backends.cuda import CUDA
from opwright.backends.hip import ROCM
from opwright.errors import ArgumentError
from opwright.frameworks.common.adapter import Adapter, View
from opwright.frameworks.common.values import contiguous_strides
from opwright.frameworks.jax import compat

if TYPE_CHECKING:
    from opwright.frameworks.common.operator import Operator
    from opwright.schema.model import Op

_UNKNOWN_DEVICE: Device = (0, 0)


class Jax(Adapter):
    name = "jax"
    traces_always = True

    def owns(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def view(self, tensor: Any, subject: str, written: bool) -> View:
        """Only `explain` gets here, and it touches no memory."""
        if isinstance(tensor, compat.Tracer):
            raise ArgumentError(
                f"{subject} is being traced, and is on no device yet. Pass an array."
            )
        shard = tensor.addressable_data(0)
        return View(
            tensor,
            shard.unsafe_buffer_pointer(),
            tensor.dtype.name,
            tuple(tensor.shape),
            contiguous_strides(tensor.shape, tensor.itemsize),
            self.device(shard.device) or _UNKNOWN_DEVICE,
        )

    def copy(self, tensor: Any) -> Any:
        return tensor.copy()

    def empty(self, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
        raise NotImplementedError("XLA allocates the results")

    def device(self, value: Any) -> Device | None:
        if not isinstance(value, jax.Device) or value.platform not in ("cpu", "gpu"):
            return None
        if value.platform == "cpu":
            return CPU
        # Every maker's platform is called "gpu". Only its version tells them apart.
        for name, gpu_type in (("cuda", CUDA), ("rocm", ROCM)):
            if name in value.client.platform_version:
                return gpu_type, value.local_hardware_id
        return None

    def traces(self, value: object) -> bool:
        return isinstance(value, jax.Array | jax.Device)

    def traces_without_tensors(self, op: Op, device: object) -> bool:
        # Outside a transform, JAX computes with a constant at once.
        return op.effects and isinstance(jax.lax.neg(0), compat.Tracer)

    def trace(self, operator: Operator, args: Sequence[Any], out: Any, device: Any) -> Any:
        return self._call(operator, args, out, device)

    @functools.cached_property
    def _call(self) -> Callable[..., Any]:
        """An import statement in `trace` would slow every call."""
        from opwright.frameworks.jax.traced import call

        return call


ADAPTER = Jax()
