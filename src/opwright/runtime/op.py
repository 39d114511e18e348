"""The Python side of an op: what the call module asks when it cannot answer by itself."""

from __future__ import annotations

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

from opwright import _native
from opwright.errors import ArgumentError, UnavailableError, suggest
from opwright.frameworks.adapter import Adapter, Device
from opwright.runtime import log, machine
from opwright.runtime.choose import Choice, choose
from opwright.runtime.package import Package
from opwright.runtime.plan import keywords, make_plan
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Kind, Param
from opwright.schema.signature import signature
from opwright.schema.solver import solve


class BoundOp:
    def __init__(self, package: Package, name: str) -> None:
        self.package = package
        self.op = package.manifest.op(name, package.shown)
        self.qualified = f"{package.manifest.module}.{name}"
        self.plan = make_plan(self.op)

    def choose(self, device: Device, combination: int) -> Choice:
        try:
            hardware = machine.hardware_of(device)
        except UnavailableError as error:
            targets = [
                name for library in self.package.manifest.libraries for name in library.targets
            ]
            return Choice(
                None,
                f"{self.qualified}: {error}",
                dict.fromkeys(targets, "has no device to run on"),
            )
        return choose(
            self.package.manifest, self.op, combination, hardware, machine.forced_target(hardware)
        )

    def resolve(self, device: Device, combination: int) -> tuple[int, int, str]:
        """The addresses of the library and kernel that serve such calls, and the target's name."""
        _native.configure(machine.thread_count(), log.level())
        choice = self.choose(device, combination)
        if choice.winner is None:
            raise UnavailableError(choice.why)
        library, kernel = choice.winner
        types = self.op.types_text(combination)
        log.logger().info(
            "%s(%s) runs on %s (%s): %s",
            self.qualified,
            types,
            kernel.target,
            kernel.source,
            choice.why,
        )
        return *self.package.addresses(library, kernel), kernel.target

    def solve(self, values: tuple[Any, ...]) -> tuple[object, ...]:
        """The results' shapes, given the arguments and destinations. Raises for a wrong call."""
        params = self.op.args + self.op.results
        given = {
            param.name: _described(param, value)
            for param, value in zip(params, values, strict=True)
        }
        return solve(self.op, given, self.infer).shapes

    @functools.cached_property
    def infer(self) -> Callable[..., object] | None:
        if self.op.infer is None:
            return None
        module, _, name = self.op.infer.partition(":")
        try:
            function: Callable[..., object] = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise UnavailableError(
                f"{self.qualified}: its 'infer' function {self.op.infer} cannot be imported: "
                f"{error}"
            ) from error
        return function

    def keyword_hint(self, keyword: str) -> str:
        return suggest(keyword, keywords(self.op), f"Call it as {signature(self.op)}")

    def log(self, level: int, file: bytes, line: int, message: bytes) -> None:
        where, text = (part.decode(errors="replace") for part in (file, message))
        severity = {0: logging.WARNING, 1: logging.INFO}.get(max(level, 0), logging.DEBUG)
        log.logger().log(severity, "%s:%d: %s", where, line, text)

    def call_recording(
        self, function: Callable[..., Any], adapter: Adapter, given: tuple[Any, ...]
    ) -> Any:
        """Call the op on tensors that record gradients. Asking its results for one raises."""
        *args, out, device = given
        op = self.op
        recording = {
            arg.name: tensors
            for arg, value in zip(op.args, args, strict=True)
            if arg.tensor
            and (tensors := [t for t in _tensors(value) if adapter.records_gradient(t)])
        }
        if out is not None or any(arg.mut for arg in op.args):
            writes = "the op writes in place" if out is None else f"{op.out_keyword}= is given"
            raise ArgumentError(
                f"{op.name}: '{next(iter(recording), op.out_keyword)}' records a gradient, which "
                f"cannot be kept when {writes}. "
                f"Detach it, or call the op under {adapter.name}.no_grad()."
            )
        with adapter.no_gradients():
            results = function(*args, **({op.device_keyword: device} if op.device_keyword else {}))
        cause = (
            f"declares the gradient '{op.backward}', but this version of opwright does not call it"
            if op.backward
            else "declares no 'backward', and this version of opwright computes no gradients"
        )
        message = (
            f"{self.qualified} {cause}. Detach its arguments, or write the gradient around it."
        )
        inputs = [tensor for tensors in recording.values() for tensor in tensors]

        def guarded(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return type(value)(map(guarded, value))
            return adapter.refuse_gradient(value, inputs, message) if adapter.owns(value) else value

        return guarded(results)


def _tensors(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, tuple | list) else [value]


def _described(param: Param, value: Any) -> Any:
    if value is None or param.tensor is None:
        return value
    return TensorInfo(*value) if param.kind is Kind.TENSOR else tuple(TensorInfo(*v) for v in value)
