"""What opwright needs from a framework.

The call module reads ordinary NumPy, torch and Paddle tensors by itself. It asks the adapter about
every other tensor, so an adapter alone is enough for a framework to work.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opwright.backends.base import Device
from opwright.backends.cuda import CUDA
from opwright.errors import ArgumentError, GradientError

if TYPE_CHECKING:
    from opwright.frameworks.common.operator import Operator
    from opwright.schema.model import Op

# Where a tensor is in a call, as ((slot, index), shape). The slot counts the op's arguments and
# then its results, and the index is the tensor's place in a list. The call module makes these.
Place = tuple[tuple[int, int], tuple[int, ...]]

# Called as record(values, inputs, outputs, places) once a call has run. `values` has one item for
# each slot, `inputs` are the argument tensors that record gradients, `outputs` are the floating
# `mut` arguments and results, and `places` are those of the inputs and then the outputs. It may
# return what the call should return.
Recorder = Callable[[Sequence[Any], list[Any], list[Any], list[Place]], Any]


def framework_limit(message: str) -> ArgumentError:
    """The error for a right call that this framework cannot make."""
    error = ArgumentError(message)
    vars(error)["is_framework_limit"] = True
    return error


def framework_limit_behind(error: BaseException | None) -> BaseException | None:
    """A graph compiler raises errors of its own in place of ours."""
    while error is not None and "is_framework_limit" not in vars(error):
        error = error.__cause__ or error.__context__
    return error


class View(NamedTuple):
    """A tensor's memory. native/frameworks/framework.cc reads the fields in this order."""

    tensor: Any  # what keeps the memory alive: the tensor given, or a conversion of it
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    device: Device
    readonly: bool = False
    gradient: bool = False  # using it now must be recorded


class Csr(NamedTuple):
    """A sparse matrix taken apart. native/call/sparse.cc reads the fields in this order."""

    crows: Any
    cols: Any
    values: Any
    shape: tuple[int, ...]
    gradient: bool = False


class Adapter(ABC):
    name: str
    csr_advice = "Sort each row's columns and sum the duplicates, or build the matrix again."
    fast_path = ""  # which of the call module's fast paths reads `ordinary_classes`
    ordinary_classes: tuple[type, ...] = ()
    traces_always = False  # `traces` holds for each of its tensors
    # Makes a tensor of just so many bytes, 64-byte aligned, on a GPU. Without it, a kernel's
    # scratch memory comes from `empty`, with room to align it.
    exact_scratch: Callable[[int, Device], Any] | None = None
    gpu_type = CUDA  # what "cuda" means to it: a build for ROCm keeps that name for AMD's GPUs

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

    # Sparse matrices

    def csr_parts(self, matrix: Any, subject: str) -> Csr:
        """Its parts as they are: the call module checks them."""
        raise ArgumentError(f"{subject} is sparse, which {self.name} cannot pass to an op")

    def make_csr(
        self, crows: Any, cols: Any, values: Any, shape: tuple[int, ...], model: Any
    ) -> Any:
        """A matrix over these parts. `model` is a sparse argument of the call, or None."""
        raise ArgumentError(f"{self.name} cannot take a sparse result from an op")

    def to_host(self, tensor: Any) -> Any:
        return tensor.cpu()

    def keeps_layout(self, operator: Operator) -> bool:
        """Whether the op's results follow channels-last inputs. If so, these two serve."""
        return False

    def with_strides(self, result: Any, strides: tuple[int, ...]) -> Any:
        """The same memory, in another order."""
        raise NotImplementedError

    def copy_with_strides(self, result: Any, strides: tuple[int, ...]) -> Any:
        raise NotImplementedError

    # Graphs and transforms

    def traces(self, value: object) -> bool:
        """Whether a call that has `value`, one of this framework's objects, must go to `trace`."""
        return False

    def traces_without_tensors(self, op: Op, device: object) -> bool:
        return False

    def trace(self, operator: Operator, args: Sequence[Any], out: Any, device: Any) -> Any:
        """Make the call as one of the framework's own. Nothing has been checked yet."""
        raise NotImplementedError

    def autocast(self, operator: Operator, args: Sequence[Any]) -> list[Any] | None:
        """The arguments cast to fit the declaration, if mixed precision is on and that helps."""
        return None

    # Gradients

    def recorder(self, operator: Operator) -> Recorder:
        """What makes a call's results functions of its arguments.

        It is asked for only if `view` has said that a tensor records a gradient.
        """
        raise GradientError(
            f"{operator.qualified}: {self.name} cannot compute its gradient. Detach it."
        )

    def check_recorded_write(self, tensor: Any, subject: str) -> None:  # noqa: B027
        """Raise unless a `mut` argument can become the output of a call that is recorded.

        It is asked before the kernel runs. A refusal starts with `subject`.
        """


def not_csr(subject: str, what: str, advice: str) -> ArgumentError:
    return ArgumentError(f"{subject} must be a two-dimensional CSR matrix, got {what}. {advice}")


def refusal(subject: str, what: str, advice: str) -> ArgumentError:
    return ArgumentError(
        f"{subject} must be a dense tensor that holds its data, got {what}. {advice}"
    )
