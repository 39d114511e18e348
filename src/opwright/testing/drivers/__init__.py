"""Makes a case's call from each framework, and holds it to the same call on NumPy arrays."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opwright.backends.cpu import CPU
from opwright.frameworks.common.adapter import framework_limit_behind
from opwright.frameworks.common.operator import Operator, map_tensors, tensors_in
from opwright.schema.dtypes import DTYPES
from opwright.schema.model import Param
from opwright.testing import arrays
from opwright.testing.compare import changed_params, differences, first_difference
from opwright.testing.drivers.base import Driver, Function
from opwright.testing.outcome import Case, Failed, Untested

if TYPE_CHECKING:
    from opwright.testing.checks import Checks


class _Wanted(NamedTuple):
    """A tensor among the arguments, whose gradient is checked."""

    slot: int
    position: int  # in a list of tensors
    expected: Any


def _caller(operator: Operator, keywords: dict[str, Any], writes_copies: bool) -> Function:
    """What calls the op with a list of its arguments.

    torch.compile skips any other function in opwright's folder, so it calls none.
    """
    op = operator.op
    target = operator.home.functions[op.name]  # the one that compilers know
    count = op.positional_count
    keyword_only = [arg.name for arg in op.args[count:]]
    written_slots = [slot for slot, arg in enumerate(op.args) if arg.mut]

    def function(given: list[Any]) -> Any:
        args = list(given)
        if writes_copies:
            for slot in written_slots:
                if isinstance(args[slot], list):
                    args[slot] = [tensor.clone() for tensor in args[slot]]
                elif args[slot] is not None:
                    args[slot] = args[slot].clone()
        named = dict(zip(keyword_only, args[count:], strict=True))
        results = target(*args[:count], **named, **keywords)
        if writes_copies:
            return [args[slot] for slot in written_slots], results
        return results

    return function


def check_framework(checks: Checks, case: Case, name: str, compiled: bool) -> None:
    driver: Driver = importlib.import_module(f"{__name__}.{name}").DRIVER
    operator, args = checks.cases.arguments(case)
    op = operator.op
    host = driver.place(CPU)
    place = driver.place(checks.device)  # the later one becomes current

    def tensors(params: Sequence[Param], values: Sequence[Any]) -> list[Any]:
        return map_tensors(
            lambda param, array: driver.tensor(array, host if param.host else place), params, values
        )

    expected = checks.results(operator, args)
    own = tensors(op.args, args)
    flowing = {}
    if wanted := _wanted_gradients(checks, operator, args, case):
        for slot, weights in checks.cases.weights(operator, expected, case).items():
            (flowing[slot],) = tensors([operator.gradient.params[slot]], [weights])
    inputs = [tensors_in(op.args[want.slot], own[want.slot])[want.position] for want in wanted]
    keywords = {op.device_keyword: place} if op.device_keyword else {}
    function = _caller(operator, keywords, writes_copies=driver.needs_copies(op, inputs))
    how = f"compiled by {name}" if compiled else f"in {name}"
    checks.tell(op.name)
    try:
        prepared = driver.compile(function, op) if compiled else function
        made, gradients = driver.call(prepared, op, own, inputs, flowing)
        got = map_tensors(driver.array, changed_params(op), made)
    except Exception as error:
        if limit := framework_limit_behind(error):
            raise Untested(str(limit).partition(". ")[0]) from None
        on_host = [arg.name for arg in op.args if arg.host]
        if on_host and checks.device != CPU and driver.moves_host_tensors(compiled):
            raise Untested(
                f"'{on_host[0]}' is declared 'host', and {name}'s graph keeps it on the GPU"
            ) from None
        raise Failed("error", f"{how}: {type(error).__name__}: {error}") from None

    kind = "differs when compiled" if compiled else f"differs in {name}"
    if not op.effects and (
        difference := first_difference(op, got, expected, "the call from NumPy")
    ):
        raise Failed(kind, f"{how}, {difference}")
    for want, gradient in zip(wanted, gradients, strict=True):
        if difference := _gradient_difference(driver, op.args[want.slot], gradient, want.expected):
            raise Failed(kind, f"{how}, {difference}")


def _wanted_gradients(
    checks: Checks, operator: Operator, args: Sequence[Any], case: Case
) -> list[_Wanted]:
    """Each with what a direct call of the gradient op gives."""
    gradient = operator.gradient
    if not gradient.backward or operator.op.effects:
        return []
    candidates = [
        (slot, position, array)
        for slot in gradient.wiring.gradients
        for position, array in enumerate(tensors_in(operator.op.args[slot], args[slot]))
        # The frameworks cannot add gradients up in floats of one byte.
        if arrays.is_inexact(array) and DTYPES[array.dtype.name].bytes > 1
    ]
    if not candidates:
        return []
    direct = checks.results(
        gradient.backward, checks.cases.gradient_arguments(operator, args, case)
    )
    return [
        _Wanted(slot, position, gradient.of_argument(slot, position, direct, array.shape))
        for slot, position, array in candidates
    ]


def _gradient_difference(driver: Driver, arg: Param, gradient: Any, expected: Any) -> str | None:
    label = f"the gradient of {arg.name}"
    if gradient is None:
        return f"{label} is None" if arrays.entries(expected).size else None
    found = differences(label, driver.array(arg, gradient), expected, "the gradient op")
    return next(iter(found), None)
