"""The checks of one case on one target. They run in a process that a kernel may crash."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import opwright
from opwright import _native, emulator
from opwright.backends.cpu import CPU
from opwright.backends.plugin import running
from opwright.backends.portable import PORTABLE
from opwright.errors import ArgumentError, Error, GradientError, UnavailableError
from opwright.frameworks.common.operator import (
    Operator,
    described,
    map_tensors,
    operator_of,
    returned,
    tensors_of,
)
from opwright.schema.dtypes import NARROW
from opwright.schema.model import Kind, Op, Param
from opwright.schema.solver import find_combination
from opwright.schema.split import BATCH
from opwright.schema.wiring import Mode
from opwright.testing import arrays, cuda, sealed
from opwright.testing.budget import Deadline
from opwright.testing.cases import Cases, call_reference
from opwright.testing.compare import changed_params, first_difference
from opwright.testing.gpus import device_for
from opwright.testing.gradients import differences, tangents
from opwright.testing.gradients.evidence import Measurements
from opwright.testing.gradients.needed import check_needed
from opwright.testing.gradients.weighted_sum import Oracle, WeightedSum
from opwright.testing.guarded import Run, check_written
from opwright.testing.outcome import Blocked, Case, Checked, Failed, ReferenceCall, Untested
from opwright.testing.promises.batch import check_batch
from opwright.testing.promises.splits import check_splits
from opwright.testing.reference import Reference
from opwright.util.importing import import_first_from

_FILLINGS = (0xFF, 0x5A)  # the first is NaN in every floating dtype
_STRAY_READ = (
    "It changes with the memory around the tensors, so the kernel reads some that it should not"
)


def operators_of(modules: Sequence[str]) -> dict[str, Operator]:
    operators: dict[str, Operator] = {}
    for module in map(importlib.import_module, modules):
        # Not `__all__`, which leaves out the derived ops.
        functions = {name: value for name, value in vars(module).items() if _native.bound_op(value)}
        operators |= {name: operator_of(function) for name, function in functions.items()}
    return operators


class Checks:
    def __init__(
        self,
        root: Path,
        home: Path,
        modules: Sequence[str],
        seed: int,
        tell: Callable[[str | ReferenceCall], None],
    ) -> None:
        import_first_from(home)
        self.operators = operators_of(modules)
        self.reference = Reference(root)
        self.tell = tell  # names what is about to run
        self.cases = Cases(self.operators, self.reference, seed, self.results)
        self.device = CPU
        self._target = ""  # what `use` was given
        self._measured: dict[str, Measurements] = {}  # for each case of the latest op
        self._deadline = Deadline()  # of the running case

    def cases_of(self, name: str) -> list[Case]:
        self._measured.clear()
        return self.cases.of(name)

    def smaller(self, case: Case) -> list[Case]:
        return self.cases.smaller(case)

    def halved(self, case: Case) -> list[Case]:
        return self.cases.halved(case)

    def show(self, case: Case) -> str:
        """The call. For a gradient op it is the forward call, which runs no kernel."""
        operator, args = self.cases.arguments(case._replace(gradients=0))
        steps = [f"the {mode.noun} of " for mode in reversed(case.modes[: case.gradients])]
        return "".join(steps) + arrays.show_call(operator.op, args)

    def use(self, target: str, gpu: int | None = None) -> None:
        """A device, such as opencl:0, may stand in place of a target. `gpu` is an ordinal."""
        opwright.use(None if ":" in target else target)
        self.device = device_for(target, gpu)
        self._target = target

    def _lacks_kernel(self, operator: Operator, combination: int) -> bool:
        """Whether the package has none for the target or device in use."""
        targets: Sequence[str] = [self._target]
        if ":" in self._target:
            targets = running.describe(self.device).targets
        return lacks_kernel(operator, combination, targets)

    def run(self, operator: Operator, args: Sequence[Any], attempt: int = 0) -> Run:
        op = operator.op
        # Contiguous does not mean aligned for vectors, unless a condition says so.
        needs_alignment = any(condition.expr.calls("aligned") for condition in op.require)
        shift = 0 if needs_alignment else attempt
        self._deadline.check()
        self.tell(op.name)
        try:
            return Run(operator, args, self.device, _FILLINGS[attempt], shift)
        except UnavailableError as error:
            combination = find_combination(op, described(op, args, arrays.info_of))
            if not self._lacks_kernel(operator, combination):
                raise Untested(str(error)) from None
            for_types = f" for {op.types_text(combination)}" if op.variables else ""
            raise Untested(f"{op.name} has no kernel{for_types}") from None
        except Error as error:
            raise Failed("error", f"{type(error).__name__}: {error}") from None

    def _values(self, operator: Operator, args: Sequence[Any]) -> list[Any]:
        return self.run(operator, args).values

    def results(self, operator: Operator, args: Sequence[Any]) -> list[Any]:
        """The `mut` arguments and the results of a forward op, for its gradient op's sake."""
        try:
            return self.run(operator, args).values
        except Failed as failure:
            raise Blocked(f"{operator.op.name} fails first ({failure.kind})") from None

    def kernel(
        self, case: Case, target: str, gpu: int | None = None, seconds: float | None = None
    ) -> Checked:
        """Raises `Failed` or `Untested`, or after `seconds`, `OutOfTime`."""
        self.use(target, gpu)
        if target == PORTABLE.name:  # on the CPU's memory, host code could use any tensor
            self.device = sealed.device()
        self._deadline = Deadline(seconds)
        try:
            return self._kernel(case)
        finally:
            self._deadline = Deadline()

    def _kernel(self, case: Case) -> Checked:
        operator, args = self.cases.arguments(case)
        first = self.run(operator, args, attempt=0)
        second = self.run(operator, args, attempt=1)
        check_written(first, second)
        check_needed(operator.op, args, first.values, functools.partial(self._values, operator))
        function = self.reference.function(operator.op.name)
        if function:
            compared = self._against_reference(operator.op, function, args, first, second)
        else:
            compared = self._without_reference(operator, args, first, second)
        has_own_check = self._check_of(operator.op) is not None
        checked = Checked(compared)
        if case.gradients and not (function and has_own_check):
            checked = self._gradient(case, args, first.values)
            checked = dataclasses.replace(checked, compared=compared or checked.compared)
        if not has_own_check:
            self._promises(case, operator, args, first.values)
        return checked

    def _call_reference(
        self, op: Op, function: Callable[..., Any], args: Sequence[Any]
    ) -> list[Any]:
        self.tell(ReferenceCall(op.name))
        with self._deadline.interrupting():
            return call_reference(op, function, args)

    def _check_of(self, op: Op) -> Callable[..., Any] | None:
        """The function in reference.py that compares its values, in place of our tolerances."""
        return self.reference.function(f"{op.name}_check")

    def _against_reference(
        self, op: Op, function: Callable[..., Any], args: Sequence[Any], first: Run, second: Run
    ) -> bool:
        want = self._wanted(op, function, args, first.values)
        self._compare(op, first.values, want, again=second.values)
        self._compare(op, second.values, want, again=first.values)
        return self._can_fail(op, first.values, want)

    def _without_reference(
        self, operator: Operator, args: Sequence[Any], first: Run, second: Run
    ) -> bool:
        op = operator.op
        has_no_values = not changed_params(op)
        if op.effects:
            return has_no_values
        on_cpu = self._on_cpu(operator, args)
        if on_cpu is None:
            if difference := first_difference(op, first.values, second.values, "a second call"):
                raise Failed("wrong value", f"{difference}. {_STRAY_READ}")
            return has_no_values
        for run in (first, second):
            if difference := first_difference(op, run.values, on_cpu, "the CPU"):
                raise Failed("wrong value", difference)
        return True

    def _on_cpu(self, operator: Operator, args: Sequence[Any]) -> list[Any] | None:
        """Without a reference, a plugin's device is held to the CPU's kernel or the interpreter."""
        if not running.is_plugged(self.device) or sealed.serves(self.device):
            return None
        for target in (None, PORTABLE.name):
            with opwright.use(target), contextlib.suppress(UnavailableError):
                return Run(operator, args, CPU, _FILLINGS[0], 0).values
        return None

    def _wanted(
        self, op: Op, function: Callable[..., Any], args: Sequence[Any], got: list[Any]
    ) -> list[Any]:
        """NumPy sums narrow floats in their own dtype, so the reference may also try float32."""
        want = self._call_reference(op, function, args)
        has_narrow = any(tensor.dtype.name in NARROW for _, tensor in tensors_of(op.args, args))
        if not has_narrow or self._check_of(op) or not first_difference(op, got, want, ""):
            return want
        wide = map_tensors(lambda _, tensor: arrays.without_narrow(tensor), op.args, args)
        try:
            want_wide = self._call_reference(op, function, wide)
        except Failed:  # it needs the narrow dtype
            return want
        return want if first_difference(op, got, want_wide, "") else want_wide

    def _can_fail(self, op: Op, got: list[Any], want: list[Any]) -> bool:
        """A check that neither asserts nor returns its verdict accepts anything."""
        params = changed_params(op)
        if not self._check_of(op) or not all(param.tensor for param in params):
            return True
        spoiled = map_tensors(lambda _, tensor: arrays.spoiled(tensor), params, got)
        try:
            with np.errstate(all="ignore"):
                self._compare(op, spoiled, want, spoiled)
        except Failed:
            return True
        return False

    def advice(self, name: str) -> str:
        """What would make the values of an op tested."""
        if self.reference.function(name) and self.reference.function(f"{name}_check"):
            return f"{name}_check accepts any values. It must assert, or return its verdict."
        for forward, operator in self.operators.items():
            is_forward = name in (operator.op.backward, operator.op.jvp)
            if is_forward and not self.reference.function(forward):
                return f"Write {forward} in reference.py."
        return f"Write {name} in reference.py."

    def strays(self) -> list[str]:
        return self.reference.strays(list(self.operators))

    def _compare(self, op: Op, got: list[Any], want: list[Any], again: list[Any]) -> None:
        if check := self._check_of(op):
            verdict = check(returned(got), returned(want))
            if verdict is not None and not np.all(verdict):
                raise Failed("wrong value", f"{op.name}_check returned false")
        elif difference := first_difference(op, got, want, "the reference"):
            varies = first_difference(op, got, again, "") and not op.effects
            raise Failed("wrong value", f"{difference}. {_STRAY_READ}" if varies else difference)

    def _promises(
        self, case: Case, operator: Operator, args: Sequence[Any], values: list[Any]
    ) -> None:
        def run(part: Sequence[Any]) -> list[Any]:
            return self.run(operator, part).values

        has_checked_batch = not case.gradients and check_batch(operator.op, args, values, run)
        check_splits(operator, args, values, run, [BATCH] if has_checked_batch else [])

    def _gradient(self, case: Case, backward_args: Sequence[Any], results: list[Any]) -> Checked:
        """Holds a gradient op to differences of the forward op's reference, or of its kernel."""
        forward, args = self.cases.arguments(case._replace(gradients=case.gradients - 1))
        op = forward.op
        # An op with a check of its own has a reference that need not give the kernel's values.
        function = None if self._check_of(op) else self.reference.function(op.name)
        wide = None if op.effects else _widen(forward, args, any_dtype=function is not None)
        if wide is None:
            return Checked(compared=False)
        oracle: Oracle = functools.partial(self.results, forward)
        if function:
            oracle = functools.partial(self._call_reference, op, function)

        @functools.cache
        def weights() -> dict[int, Any]:
            return self.cases.weights(forward, self.results(forward, args), case, case.mode)

        def weighted_sum() -> WeightedSum:
            return WeightedSum(op, oracle, wide, weights())

        measured = self._measured.setdefault(repr(case), Measurements())
        try:
            if case.mode is Mode.FORWARD:
                call = tangents.JvpCall(forward.tangent, backward_args, self._values)
                return tangents.check(call, args, results, weights(), weighted_sum, measured)
            return differences.check(forward, args, backward_args, results, weighted_sum, measured)
        except GradientError as error:
            raise Failed(f"wrong {case.mode.noun}", str(error)) from None

    def framework(self, case: Case, target: str, name: str, compiled: bool) -> Checked:
        from opwright.testing.drivers import check_framework

        self.use(target)
        is_emulated = cuda.serves(self.device) and emulator.is_active()
        with cuda.emulators_findings() if is_emulated else contextlib.nullcontext():
            check_framework(self, case, name, compiled)
        return Checked(compared=True)


def _cast(real: str, _: Param, tensor: Any) -> Any:
    """A floating tensor in the dtype `real`, or a complex one with parts of that dtype."""
    if not arrays.is_inexact(tensor):
        return tensor
    values = arrays.entries(tensor)
    dtype = np.promote_types(real, np.complex64) if np.iscomplexobj(values) else real
    return arrays.with_entries(tensor, values.astype(dtype))


def _widen(forward: Operator, args: Sequence[Any], any_dtype: bool) -> list[Any] | None:
    """The arguments in the widest dtype that the oracle takes, if that is wide enough."""
    for real in ("float64", "float32"):
        wide = map_tensors(functools.partial(_cast, real), forward.op.args, args)
        for slot, arg in enumerate(forward.op.args):
            if (
                arg.kind is Kind.DTYPE
                and wide[slot] is not None
                and str(wide[slot]) in {*NARROW, "float32"}
            ):
                wide[slot] = np.dtype(real)
        try:
            if not any_dtype:
                _native.describe(forward.function, *wide)
        except ArgumentError:
            continue
        return wide
    return None


def lacks_kernel(operator: Operator, combination: int, targets: Sequence[str]) -> bool:
    manifest = _native.bound_op(operator.function).package.extended.manifest
    return not any(
        kernel.op == operator.op.name
        and kernel.target in targets
        and combination in kernel.combinations
        for library in manifest.libraries
        for kernel in library.kernels
    )
