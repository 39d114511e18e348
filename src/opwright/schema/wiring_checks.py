"""Checks a gradient op against its forward op when they are built.

The two may name their types and sizes differently, and write one size in two ways. So the check
solves calls: every combination of types, and seeded shapes.
"""

from __future__ import annotations

import dataclasses
import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Any

from opwright.errors import ArgumentError
from opwright.schema.dtypes import INEXACT
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import Dim, Kind, Op, Param
from opwright.schema.samples import Style, arguments, draw, info_of
from opwright.schema.solver import find_combination, solve
from opwright.schema.wiring import Fault, Source, Wiring, name_faults, wire

_STYLES = (Style((2, 3, 5, 7, 11, 13)), Style((1, 2, 3)), Style((16, 64, 128, 256)))
_CALLS = 24


def wiring_faults(forward: Op, backward: Op) -> list[Fault]:
    if faults := list(name_faults(forward, backward)):
        return faults
    wiring = wire(forward, backward)
    # One mistake shows in most calls, so only the first is told.
    found = itertools.chain(
        _type_faults(forward, backward, wiring), _shape_faults(forward, backward, wiring)
    )
    return list(itertools.islice(found, 1))


def gradient_combinations(forward: Op, backward: Op) -> dict[int, int]:
    """For each combination of types that has gradients, the gradient op's that computes them."""
    wiring = wire(forward, backward)
    return {
        combination: find_combination(backward, _wired(backward, wiring, values))
        for combination, values in _typed_calls(forward, wiring)
    }


def _wired(backward: Op, wiring: Wiring, values: list[Any]) -> dict[str, Any]:
    return {
        arg.name: values[slot].shape if source is Source.SHAPE and values[slot] else values[slot]
        for arg, (source, slot) in zip(backward.args, wiring.wires, strict=True)
    }


def _typed_calls(forward: Op, wiring: Wiring) -> Iterator[tuple[int, list[Any]]]:
    """Arguments and results with dtypes and no shapes, wherever some argument has a gradient."""

    def value(param: Param, types: dict[str, str]) -> Any:
        if param.tensor is None:
            return types.get(param.variable)
        info = info_of(param.tensor, types, ())
        return info if param.kind is Kind.TENSOR else (info,)

    for combination in range(len(forward.combinations)):
        types = forward.types(combination)
        if any(_dtype(forward.args[slot], types) in INEXACT for slot in wiring.gradients):
            yield combination, [value(p, types) for p in forward.args + forward.results]


def _dtype(param: Param, types: dict[str, str]) -> str:
    return param.tensor.dtype(types) if param.tensor else ""


def _type_faults(forward: Op, backward: Op, wiring: Wiring) -> Iterator[Fault]:
    subject = f"{backward.name}, the gradient of {forward.name},"
    every = [forward.types(c) for c in range(len(forward.combinations))]
    for slot, index in wiring.gradients.items():
        arg, result = forward.args[slot], backward.results[index]
        if not any(_dtype(arg, types) in INEXACT for types in every):
            yield (
                result.at,
                f"{subject} returns '{result.name}', but '{arg.name}' is never floating, and so "
                "has no gradient. Remove it.",
            )
    for combination, values in _typed_calls(forward, wiring):
        when = f" with {text}" if (text := forward.types_text(combination)) else ""
        try:
            types = backward.types(find_combination(backward, _wired(backward, wiring, values)))
        except ArgumentError as error:
            yield backward.at, f"{subject} cannot be called{when}: {error}. Add to its 'types'."
            continue
        for slot, index in wiring.gradients.items():
            arg, result = forward.args[slot], backward.results[index]
            assert arg.tensor
            assert result.tensor
            want = _shown(info_of(arg.tensor, every[combination], ()))
            got = _shown(info_of(result.tensor, types, ()))
            if want != got and _dtype(arg, every[combination]) in INEXACT:
                yield (
                    result.at,
                    f"{subject} returns '{result.name}' as {got[:-2]}{when}, and '{arg.name}' is "
                    f"{want[:-2]}. A gradient has its argument's dtype.",
                )


def _shape_faults(forward: Op, backward: Op, wiring: Wiring) -> Iterator[Fault]:
    if forward.infer:  # its function may need what only the installed package has
        return
    subject = f"{backward.name}, the gradient of {forward.name},"
    # Its conditions may be stricter than the forward op's, and say so when a call breaks them.
    loose = dataclasses.replace(
        backward, require=(), results=() if backward.infer else backward.results
    )
    combination, rng = next(_typed_calls(forward, wiring))[0], random.Random(0)
    for style in itertools.islice(itertools.cycle(_STYLES), _CALLS):
        if (sample := draw(forward, combination, rng, style, attempts=40)) is None:
            continue
        given = arguments(forward, sample)
        values = [*given.values(), *_results(forward, given)]
        call = ", ".join(f"{name}={_shown(value)}" for name, value in given.items())
        try:
            shapes = solve(loose, _wired(backward, wiring, values)).shapes
        except ArgumentError as error:
            yield backward.at, f"{subject} does not fit {forward.name}({call}): {error}"
            continue
        for slot, index in wiring.gradients.items():
            result, want = backward.results[index], values[slot]
            if backward.infer or want is None:
                continue
            got = shapes[index]
            if got is None:
                yield (
                    result.at,
                    f"{subject} leaves out '{result.name}' for {forward.name}({call}). "
                    f"Write 'if {forward.args[slot].name} is not None'.",
                )
            elif len(got) != len(want.shape) or any(
                a not in (b, -1) for a, b in zip(got, want.shape, strict=True)
            ):
                yield (
                    result.at,
                    f"{subject} gives '{result.name}' the shape {list(got)} for "
                    f"{forward.name}({call}). A gradient has its argument's shape.",
                )


def _results(op: Op, given: Mapping[str, Any]) -> Iterator[Any]:
    combination, shapes = solve(op, given)
    chosen: dict[str, int] = {}
    for result, shape in zip(op.results, shapes, strict=True):
        if result.tensor is None or not isinstance(shape, tuple):
            yield None  # a number is unknown here, like an absent optional
            continue
        names = (item.name for item in result.shape if item.kind is Dim.DYNAMIC)
        sizes = (s if s >= 0 else chosen.setdefault(next(names), 17 + len(chosen)) for s in shape)
        yield info_of(result.tensor, op.types(combination), tuple(sizes))


def _shown(value: Any) -> str:
    if isinstance(value, TensorInfo):
        return (
            f"{f'csr[{value.indices}] ' if value.indices else ''}{value.dtype}{list(value.shape)}"
        )
    return f"[{', '.join(map(_shown, value))}]" if isinstance(value, tuple) else repr(value)
