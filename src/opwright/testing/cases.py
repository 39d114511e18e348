"""The calls that an op is tested with."""

from __future__ import annotations

import functools
import itertools
import random
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opwright import _native
from opwright.errors import ArgumentError, suggest
from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.operator import Operator, described, listed, map_tensors
from opwright.schema import samples
from opwright.schema.dtypes import INEXACT, NARROW
from opwright.schema.model import ITEM_KINDS, Kind, Op, Param
from opwright.schema.needed import ALL_NEEDED
from opwright.schema.samples import Style
from opwright.schema.solver import solve
from opwright.schema.wiring import Mode
from opwright.schema.wiring_checks import gradient_combinations
from opwright.testing import arrays
from opwright.testing.compare import changed_params
from opwright.testing.gradients.slots import by_slot
from opwright.testing.outcome import Case, Failed, Untested
from opwright.testing.reference import Reference

_SMALL = (2, 3, 4, 5)
# The first few are all that the later combinations of a large op get, and that frameworks get.
_STYLES = (
    Style(_SMALL, optionals=True),
    Style(_SMALL, long=0),
    Style(_SMALL, long=67, optionals=False),
    Style((1,), (0, 1)),
    Style((0,)),
    Style(_SMALL, (0, 3)),
    *(Style(_SMALL, long=size) for size in (7, 17, 33, 64, 129, 4099)),
    Style((8, 16, 32, 64, 128), (1,)),
    Style((37, 41), (1,), long=1031),
    Style((17, 19), (1,)),
    Style((1, 2, 3)),
)
_COMBINATIONS_IN_FULL = 32  # the later ones get only the first three styles
_STRIDED = (0, 7)  # these styles are tried as views too
_OTHER_FLOATS = (2, 6)  # these have three quarters of each float attribute's default
_LARGE = (8, 9)  # these have values eight times as large, in dtypes that have the range


def unguessable(op: Op) -> str | None:
    """An argument whose valid values the declaration does not show."""
    known = samples.mentioned(op)
    for arg in op.args:
        if arg.tensor:
            if not op.possible_dtypes(arg) & {*INEXACT, "bool", "float4_e2m1fn_x2"}:
                return f"'{arg.name}' may hold indices or offsets"
        elif arg.kind in (Kind.INT, Kind.INTS, Kind.STR, Kind.STRS) and not (
            arg.has_default or arg.name in known
        ):
            return f"nothing says which values '{arg.name}' may have"
    return None


def derivative_of(forward: Operator, mode: Mode) -> Gradient:
    return forward.gradient if mode is Mode.REVERSE else forward.tangent


class Cases:
    def __init__(
        self,
        operators: Mapping[str, Operator],
        reference: Reference,
        seed: int,
        run: Callable[[Operator, Sequence[Any]], list[Any]],
    ) -> None:
        """`run` gives a call's `mut` arguments and then its results, and changes no argument."""
        self.operators = operators
        self.reference = reference
        self.seed = seed
        self._run = run
        self._written = functools.lru_cache(maxsize=8)(self._read_written)

    def of(self, name: str, seen: tuple[str, ...] = ()) -> list[Case]:
        """A gradient op or a jvp op gets its forward op's cases, so what was saved fits."""
        operator = self.operators[name]
        op = operator.op
        derived: list[Case] = []
        reasons = []
        for forward, mode in itertools.product(self.operators.values(), Mode):
            if mode.op_named_by(forward.op) == name and forward.op.name not in (*seen, name):
                try:
                    derived += self._derived(forward, mode, (*seen, name))
                except Untested as reason:
                    reasons.append(str(reason))
        if self.reference.function(f"{name}_cases"):
            return derived + [
                Case(name, combination, self.seed, number)
                for combination in range(len(op.combinations))
                for number in range(len(self._written(name, combination)))
            ]
        if derived:
            return derived
        if reasons:
            raise Untested(reasons[0])
        advice = f"Write {name}_cases in reference.py."
        if unknown := unguessable(op):
            raise Untested(f"{unknown}. {advice}")
        if not (drawn := list(self._drawn(operator))):
            raise Untested(f"no generated call meets its conditions. {advice}")
        return drawn

    def _derived(self, forward: Operator, mode: Mode, seen: tuple[str, ...]) -> list[Case]:
        derived = derivative_of(forward, mode).backward
        assert derived
        served = gradient_combinations(forward.op, derived.op, mode)
        return [
            case._replace(gradients=case.gradients + 1, modes=(*case.modes, mode))
            for case in self.of(forward.op.name, seen)
            if case.gradients or case.combination in served
        ]

    def _drawn(self, operator: Operator) -> Iterator[Case]:
        op = operator.op
        for combination in range(len(op.combinations)):
            styles = _STYLES if combination < _COMBINATIONS_IN_FULL else _STYLES[:3]
            for number, style in enumerate(styles):
                rng = random.Random(f"{self.seed} {op.name} {number}")
                if sample := samples.draw(op, combination, rng, style, operator.infer):
                    case = Case(op.name, combination, self.seed, number, sample)
                    yield case
                    if number in _STRIDED:
                        yield case._replace(strided=True)

    def halved(self, case: Case) -> list[Case]:
        """Forms of a drawn case, each about half as large as the one before."""
        operator = self.operators[case.op]
        forms = []
        sample = case.sample
        while sample and (sample := samples.halved(operator.op, sample, operator.infer)):
            forms.append(case._replace(sample=sample))
        return forms

    def smaller(self, case: Case) -> list[Case]:
        operator = self.operators[case.op]
        if case.sample is None:  # the smaller ones among those that were written
            sizes = [
                sum(np.size(value) for value in given.values())
                for given in self._written(case.op, case.combination)
            ]
            ranked = sorted(range(len(sizes)), key=sizes.__getitem__)
            return [case._replace(number=number) for number in ranked[: ranked.index(case.number)]]
        shrunk = samples.smaller(operator.op, case.sample, operator.infer)
        cases = [case._replace(sample=sample) for sample in shrunk]
        return [case._replace(strided=False), *cases] if case.strided else cases

    def _rng(self, name: str, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(name.encode()), *numbers])

    def _read_written(self, name: str, combination: int) -> list[Any]:
        function = self.reference.function(f"{name}_cases")
        assert function
        try:
            types = self.operators[name].op.types(combination)
            dtypes = {variable: arrays.dtype_of(dtype) for variable, dtype in types.items()}
        except Untested:
            return [{}]  # making its arguments says why
        cases: list[Any] = function(self._rng(name, combination), **dtypes)
        if not cases or not all(isinstance(case, dict) for case in cases):
            raise Failed(
                "broken reference", f"{name}_cases must yield dicts of arguments, at least one"
            )
        return cases

    def arguments(self, case: Case) -> tuple[Operator, list[Any]]:
        """The op that a case calls, and its arguments. Nothing may write to them."""
        if case.gradients:
            forward, args = self.arguments(case._replace(gradients=case.gradients - 1))
            derived = derivative_of(forward, case.mode).backward
            assert derived
            return derived, self.gradient_arguments(forward, args, case, case.mode)
        operator = self.operators[case.op]
        for dtype in operator.op.combinations[case.combination]:
            arrays.dtype_of(dtype)  # raises `Untested` if NumPy lacks it
        if case.sample is None:
            return operator, self._given(operator, case)
        return operator, self._generated(operator, case, case.sample)

    def _generated(self, operator: Operator, case: Case, sample: samples.Sample) -> list[Any]:
        op = operator.op
        rng = self._rng(case.op, case.number)
        given = samples.arguments(op, sample).values()
        has_range = NARROW.isdisjoint(op.combinations[case.combination])
        scale = 8 if case.number in _LARGE and has_range else 1
        args = map_tensors(lambda _, info: arrays.random_tensor(rng, info, scale), op.args, given)
        for slot, arg in enumerate(op.args):
            if arg.is_needed_mask:
                args[slot] = ALL_NEEDED
        if case.number in _OTHER_FLOATS:
            for slot, arg in enumerate(op.args):
                if arg.kind is Kind.FLOAT and args[slot] and arg.name not in samples.mentioned(op):
                    args[slot] *= 0.75
        return _as_views(operator, args) if case.strided else args

    def _given(self, operator: Operator, case: Case) -> list[Any]:
        written = self._written(case.op, case.combination)[case.number]
        return checked_case(operator, written, f"case {case.number} of {case.op}_cases")

    def weights(
        self, forward: Operator, outputs: Sequence[Any], case: Case, mode: Mode = Mode.REVERSE
    ) -> dict[int, Any]:
        """By slot, a random gradient for each output that the gradient op or the jvp op covers."""
        op = forward.op
        rng = self._rng(op.name, case.number, 1)
        every = by_slot(op, _random_like(rng, changed_params(op), outputs))
        if mode is Mode.REVERSE:
            return {slot: every[slot] for slot in forward.gradient.grad_output_slots}
        return {slot: every[slot] for slot in forward.tangent.wiring.gradients}

    def gradient_arguments(
        self, forward: Operator, args: Sequence[Any], case: Case, mode: Mode = Mode.REVERSE
    ) -> list[Any]:
        """Those of the gradient op or the jvp op, with random gradients or tangents."""
        op = forward.op
        gradient = derivative_of(forward, mode)
        outputs = self._run(forward, args)
        values = dict(enumerate(args)) | by_slot(op, outputs)
        shapes = {slot: args[slot].shape for slot in gradient.shape_slots if args[slot] is not None}
        if mode is Mode.REVERSE:
            return gradient.arguments(values, shapes, self.weights(forward, outputs, case))
        tangents = _random_like(self._rng(op.name, case.number, 2), op.args, args)
        return gradient.arguments(values, shapes, dict(enumerate(tangents)))


def _random_like(
    rng: np.random.Generator, params: Sequence[Param], values: Sequence[Any]
) -> list[Any]:
    def like(_: Param, tensor: Any) -> Any:
        entries = arrays.entries(tensor)
        return arrays.with_entries(tensor, arrays.random_values(rng, entries.shape, entries.dtype))

    return map_tensors(like, params, values)


def _spread(last_step: int, arg: Param, array: Any) -> Any:
    must_be_packed = arg.tensor and arg.tensor.mut and not arg.tensor.strided
    return array if must_be_packed else arrays.spread(array, last_step)


def _as_views(operator: Operator, args: list[Any]) -> list[Any]:
    """The arguments with as many gaps as the op's conditions on strides allow."""
    op = operator.op
    for last_step in (2, 1):
        views = map_tensors(functools.partial(_spread, last_step), op.args, args)
        try:
            solve(op, described(op, views, arrays.info_of), operator.infer)
        except ArgumentError:
            continue
        return views
    return args


def checked_case(operator: Operator, written: object, subject: str) -> list[Any]:
    """The arguments of a call that reference.py describes."""
    op = operator.op
    aliases = dict(op.aliases)
    if not isinstance(written, dict):
        raise Failed("broken reference", f"{subject} must be a dict of arguments")
    given = {aliases.get(name, name): value for name, value in written.items()}
    names = [arg.name for arg in op.args]
    if unknown := next((name for name in given if name not in names), None):
        raise Failed(
            "broken reference",
            f"{subject} has the unknown '{unknown}'. {suggest(unknown, names)}",
        )
    if lacking := [arg.name for arg in op.args if arg.name not in given and not arg.has_default]:
        raise Failed("broken reference", f"{subject} lacks '{lacking[0]}'")
    args = [given.get(arg.name, arg.default) for arg in op.args]
    try:
        _native.describe(operator.function, *arrays.copies(op, args))
    except (ArgumentError, AttributeError, TypeError) as error:
        raise Failed("broken reference", f"{subject} is not a valid call: {error}") from None
    args = map_tensors(_array, op.args, args)
    for slot, arg in enumerate(op.args):
        if arg.tensor is None:
            args[slot] = _native.plain_attribute(operator.function, slot, args[slot])
    return args


def _array(_: Param, value: Any) -> Any:
    return value if arrays.is_sparse(value) else np.asarray(value)


def call_reference(op: Op, function: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    """What it leaves in the `mut` arguments, then its results."""
    own = arrays.copies(op, args)
    for slot, arg in enumerate(op.args):
        if arg.kind in ITEM_KINDS and own[slot] is not None:
            own[slot] = list(own[slot])
    with np.errstate(all="ignore"):
        taken = zip(op.args, own, strict=True)
        answer = function(*(value for arg, value in taken if not arg.is_needed_mask))
    if len(op.results) > 1 and (
        not isinstance(answer, tuple | list) or len(answer) != len(op.results)
    ):
        names = ", ".join(result.name for result in op.results)
        raise Failed(
            "broken reference", f"{op.name} in reference.py must return a tuple of {names}"
        )
    written = [value for arg, value in zip(op.args, own, strict=True) if arg.mut]
    return written + (listed(op, answer) if op.results else [])
