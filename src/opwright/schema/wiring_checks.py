"""Checks a gradient op or a jvp op against its forward op when they are built.

The two may name their types and sizes differently, and write one size in two ways. So the check
solves calls: every combination of types, and seeded shapes.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opwright.errors import ArgumentError
from opwright.schema.dtypes import INEXACT
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Dim, Kind, Op, Param
from opwright.schema.needed import ALL_NEEDED
from opwright.schema.samples import Style, arguments, draw, info_of
from opwright.schema.solver import find_combination, solve
from opwright.schema.source import Fault
from opwright.schema.wiring import Mode, Source, Wiring, gradient_fault, name_faults, wire

_STYLES = (Style((2, 3, 5, 7, 11, 13)), Style((1, 2, 3)), Style((16, 64, 128, 256)))
_CALLS = 24
_OWNER = {Mode.REVERSE: "argument", Mode.FORWARD: "result"}


def wiring_faults(forward: Op, backward: Op, mode: Mode = Mode.REVERSE) -> list[Fault]:
    if faults := list(name_faults(forward, backward, mode)):
        return faults
    wiring = wire(forward, backward, mode)
    # One mistake shows in most calls, so only the first is told.
    found = itertools.chain(
        _type_faults(forward, backward, mode, wiring),
        _shape_faults(forward, backward, mode, wiring),
    )
    return list(itertools.islice(found, 1))


def gradient_combinations(forward: Op, backward: Op, mode: Mode = Mode.REVERSE) -> dict[int, int]:
    """For each combination of types that has gradients, the gradient op's that computes them."""
    wiring = wire(forward, backward, mode)
    return {
        combination: find_combination(backward, _wired(backward, wiring, values))
        for combination, values in _typed_calls(forward, wiring)
    }


def _wired(backward: Op, wiring: Wiring, values: list[Any]) -> dict[str, Any]:
    """The gradient op's arguments, from the forward op's arguments and results."""
    given = {}
    for arg, (source, slot) in zip(backward.args, wiring.wires, strict=True):
        value = ALL_NEEDED if source is Source.NEEDED else values[slot]
        if source is Source.SHAPE and isinstance(value, TensorInfo):
            value = value.shape
        given[arg.name] = value
    return given


def _typed_calls(forward: Op, wiring: Wiring) -> Iterator[tuple[int, list[Any]]]:
    """Arguments and results with dtypes and no shapes, wherever some argument has a gradient."""

    def value(param: Param, types: dict[str, str]) -> Any:
        if param.tensor is None:
            return types.get(param.variable)
        info = info_of(param.tensor, types, ())
        return info if param.kind is Kind.TENSOR else (info,)

    params = forward.args + forward.results
    for combination in range(len(forward.combinations)):
        types = forward.types(combination)
        if any(_dtype(params[slot], types) in INEXACT for slot in wiring.gradients):
            yield combination, [value(param, types) for param in params]


def _dtype(param: Param, types: dict[str, str]) -> str:
    return param.tensor.dtype(types) if param.tensor else ""


def _type_text(param: Param, types: dict[str, str]) -> str:
    assert param.tensor, "only tensors have gradients"
    return _shown_type(info_of(param.tensor, types, ()))


def _type_faults(forward: Op, backward: Op, mode: Mode, wiring: Wiring) -> Iterator[Fault]:
    fault = functools.partial(gradient_fault, forward, backward, mode)
    params = forward.args + forward.results
    pairs = [(params[slot], backward.results[index]) for slot, index in wiring.gradients.items()]
    for arg, result in pairs:
        if not forward.possible_dtypes(arg) & INEXACT:
            yield fault(
                result.at,
                f"returns '{result.name}', but '{arg.name}' is never floating, and so has no "
                f"{mode.noun}. Remove it.",
            )
    for combination, values in _typed_calls(forward, wiring):
        when = f" with {forward.types_text(combination)}" if forward.variables else ""
        try:
            types = backward.types(find_combination(backward, _wired(backward, wiring, values)))
        except ArgumentError as error:
            yield fault(backward.at, f"cannot be called{when}: {error}. Add to its 'types'.")
            continue
        for arg, result in pairs:
            want = _type_text(arg, forward.types(combination))
            got = _type_text(result, types)
            if want != got and _dtype(arg, forward.types(combination)) in INEXACT:
                yield fault(
                    result.at,
                    f"returns '{result.name}' as {got}{when}, and '{arg.name}' is {want}. "
                    f"A {mode.noun} has its {_OWNER[mode]}'s dtype.",
                )


def _sample_calls(forward: Op, wiring: Wiring) -> Iterator[dict[str, Any]]:
    combination, _ = next(_typed_calls(forward, wiring))
    rng = random.Random(0)
    for style in itertools.islice(itertools.cycle(_STYLES), _CALLS):
        if sample := draw(forward, combination, rng, style, attempts=40):
            yield arguments(forward, sample)


def _shape_faults(forward: Op, backward: Op, mode: Mode, wiring: Wiring) -> Iterator[Fault]:
    if forward.infer:  # its function may need what only the installed package has
        return
    fault = functools.partial(gradient_fault, forward, backward, mode)
    params = forward.args + forward.results
    # Its conditions may be stricter than the forward op's, and say so when a call breaks them.
    loose = dataclasses.replace(
        backward, require=(), results=() if backward.infer else backward.results
    )
    for given in _sample_calls(forward, wiring):
        values = [*given.values(), *_results(forward, given)]
        listed = ", ".join(f"{name}={_shown(value)}" for name, value in given.items())
        call = f"{forward.name}({listed})"
        try:
            shapes = solve(loose, _wired(backward, wiring, values)).shapes
        except ArgumentError as error:
            yield fault(backward.at, f"does not fit {call}: {error}")
            continue
        for slot, index in wiring.gradients.items():
            argument = values[slot]
            if backward.infer or argument is None:
                continue
            result = backward.results[index]
            got = shapes[index]
            if got is None:
                yield fault(
                    result.at,
                    f"leaves out '{result.name}' for {call}. "
                    f"Write 'if {params[slot].name} is not None'.",
                )
            elif not _can_be(got, argument.shape):
                yield fault(
                    result.at,
                    f"gives '{result.name}' the shape {list(got)} for {call}. "
                    f"A {mode.noun} has its {_OWNER[mode]}'s shape.",
                )


def _can_be(solved: Sequence[object], shape: Sequence[int]) -> bool:
    """In `solved`, -1 stands for a size that the kernel sets."""
    if len(solved) != len(shape):
        return False
    return all(size in (wanted, -1) for size, wanted in zip(solved, shape, strict=True))


def _results(op: Op, given: Mapping[str, Any]) -> Iterator[TensorInfo | None]:
    combination, shapes = solve(op, given)
    made_up: dict[str, int] = {}  # a different size for each `?n`
    for result, shape in zip(op.results, shapes, strict=True):
        if result.tensor is None or not isinstance(shape, tuple):
            yield None  # a number is unknown here, like an absent optional
            continue
        sizes = list(shape)
        for item in result.shape:
            if item.kind is Dim.DYNAMIC:
                sizes[sizes.index(-1)] = made_up.setdefault(item.name, 17 + len(made_up))
        yield info_of(result.tensor, op.types(combination), tuple(sizes))


def _shown_type(info: TensorInfo) -> str:
    return f"csr[{info.indices}] {info.dtype}" if info.indices else info.dtype


def _shown(value: Any) -> str:
    if isinstance(value, TensorInfo):
        return f"{_shown_type(value)}{list(value.shape)}"
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, tuple) else repr(value)
