"""Draws calls that a declaration allows: their sizes and attributes, without any data."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opwright.errors import ArgumentError
from opwright.schema.evaluate import TensorInfo, Undefined, Unknown, evaluate
from opwright.schema.model import MAX_RANK, Dim, Expr, Kind, Op, Param, TensorType
from opwright.schema.solver import solve

Infer = Callable[..., object] | None

_MOST_ELEMENTS = 1 << 20


class Style(NamedTuple):
    sizes: tuple[int, ...]
    ranks: tuple[int, ...] = (1, 2)  # of a run
    long: int | None = None  # one size gets this
    optionals: bool | None = None  # whether they are given, or None for chance


class Sample(NamedTuple):
    combination: int
    sizes: dict[str, int | tuple[int, ...]]  # of each name, and each `_` or `*_`
    attributes: dict[str, Any]
    counts: dict[str, int | None]  # the tensors in each argument, or None if it is absent


def info_of(tensor: TensorType, types: dict[str, str], shape: tuple[int, ...]) -> TensorInfo:
    strides = tuple(math.prod(max(s, 1) for s in shape[i + 1 :]) for i in range(len(shape)))
    return TensorInfo(tensor.dtype(types), shape, strides, 0, types.get(tensor.index, tensor.index))


def expressions(op: Op) -> Iterator[Expr]:
    """Everything in the op that computes with a name, beyond using it as a size."""
    yield from (condition.expr for condition in op.require)
    for param in op.args + op.results:
        yield from (item.expr for item in param.shape if item.expr)
        if param.condition:
            yield param.condition.expr


def mentioned(op: Op) -> set[str]:
    """The names whose meaning the declaration shows, in a shape or a condition."""
    items = (item for param in op.args + op.results for item in param.shape)
    return {n for item in items for n in item.names()} | {
        name for expr in expressions(op) for name in expr.names()
    }


def arguments(op: Op, sample: Sample, most: int = _MOST_ELEMENTS) -> dict[str, Any]:
    """The call in the form that `solve` takes. Raises unless the sample is valid."""
    types, values = op.types(sample.combination), sample.sizes | sample.attributes

    def shape(arg: Param, place: int) -> tuple[int, ...]:
        sizes: list[int] = []
        for position, item in enumerate(arg.shape):
            free = item.kind in (Dim.ANY, Dim.ANY_RUN)
            name = f"{arg.name}.{place}.{position}" if free else item.name
            value = evaluate(item.expr or Expr("name", value=name), values)
            sizes += map(int, value if item.is_run else [value])
        if min(sizes, default=0) < 0 or len(sizes) > MAX_RANK or math.prod(sizes) > most:
            raise Undefined("no such tensor is drawn")
        return tuple(sizes)

    given = {}
    for arg in op.args:
        count = sample.counts.get(arg.name)
        if arg.tensor is None or count is None:
            given[arg.name] = sample.attributes.get(arg.name)
            continue
        infos = tuple(info_of(arg.tensor, types, shape(arg, place)) for place in range(count))
        given[arg.name] = values[arg.name] = infos[0] if arg.kind is Kind.TENSOR else infos
    return given


def is_valid(op: Op, sample: Sample, infer: Infer = None) -> bool:
    solvable = op if infer or not op.infer else dataclasses.replace(op, results=())
    try:
        combination, shapes = solve(solvable, arguments(op, sample), infer)
    except (ArgumentError, Undefined, Unknown):
        return False
    sizes = (abs(math.prod(shape)) for shape in shapes if isinstance(shape, tuple))
    return combination == sample.combination and max(sizes, default=0) <= _MOST_ELEMENTS


def draw(
    op: Op,
    combination: int,
    rng: random.Random,
    style: Style,
    infer: Infer = None,
    attempts: int = 200,
) -> Sample | None:
    """A valid call, or None if chance finds none."""
    drawn = (_draw(op, combination, rng, style) for _ in range(attempts))
    return next((sample for sample in drawn if is_valid(op, sample, infer)), None)


def _draw(op: Op, combination: int, rng: random.Random, style: Style) -> Sample:
    def size() -> int:
        return rng.choice(style.sizes)

    def run() -> tuple[int, ...]:
        return tuple(size() for _ in range(rng.choice(style.ranks)))

    def is_given(arg: Param) -> bool:
        chance = rng.random() < 0.7 if style.optionals is None else style.optionals
        return chance or not arg.optional

    counts = {
        arg.name: (1 if arg.kind is Kind.TENSOR else rng.randint(1, 3)) if is_given(arg) else None
        for arg in op.args
        if arg.tensor
    }
    names = {arg.name for arg in op.args}
    items = [item for arg in op.args for item in arg.shape]
    runs = {"...", *(item.name for item in items if item.kind is Dim.RUN)}
    sizes: dict[str, int | tuple[int, ...]] = {
        name: run() if name in runs else size()
        for name in dict.fromkeys(name for item in items for name in item.names())
        if name not in names
    }
    for arg in op.args:
        for place in range(counts.get(arg.name) or 0):
            for position, item in enumerate(arg.shape):
                if item.kind in (Dim.ANY, Dim.ANY_RUN):
                    sizes[f"{arg.name}.{place}.{position}"] = run() if item.is_run else size()
    if style.long is not None and sizes:
        value = sizes[name := rng.choice(list(sizes))]
        sizes[name] = (*value[:-1], style.long) if isinstance(value, tuple) else style.long

    known, types = mentioned(op), op.types(combination)
    constants = [value for expr in expressions(op) for value in _constants(expr)]

    def attribute(arg: Param) -> Any:
        if arg.kind is Kind.DTYPE:
            return types[arg.variable]
        if arg.kind is Kind.BOOL:
            return rng.random() < 0.5
        if arg.has_default and (arg.name not in known or rng.random() < 0.3):
            return arg.default
        if arg.kind is Kind.STR:
            return rng.choice([word for word in constants if isinstance(word, str)] or [""])
        if arg.kind in (Kind.FLOAT, Kind.FLOATS):
            number = rng.choice((0.125, 0.5, 0.75, 1.5))
            return number if arg.kind is Kind.FLOAT else (number,) * rng.randint(1, 3)
        # It may be a size, an axis, or one of the numbers that a condition names.
        numbers = [-1, 0, 1, 2, *(number for number in constants if type(number) is int)]
        if arg.kind is Kind.INT:
            return size() if rng.random() < 0.6 else rng.choice(numbers)
        return run() if rng.random() < 0.6 else tuple(rng.sample(numbers, rng.randint(1, 2)))

    attributes = {
        arg.name: attribute(arg) if is_given(arg) else None for arg in op.args if not arg.tensor
    }
    return Sample(combination, sizes, attributes, counts)


def _constants(expr: Expr) -> Iterator[object]:
    if expr.op == "const":
        yield expr.value
    for operand in expr.args:
        yield from _constants(operand)


def smaller(op: Op, sample: Sample, infer: Infer = None) -> Iterator[Sample]:
    """Valid calls that are one step smaller, the boldest first."""

    def less(value: Any) -> Iterator[Any]:
        if isinstance(value, tuple):
            yield from (value[:i] + value[i + 1 :] for i in range(len(value)))
            for i, size in enumerate(value):
                yield from ((*value[:i], one, *value[i + 1 :]) for one in less(size))
        elif type(value) is int:
            steps = dict.fromkeys((1, 2, value // 2, value // 2 + 1, value - 8, value - 1))
            yield from (step for step in steps if 0 < step < value)

    known = mentioned(op)
    candidates = [
        *(
            sample._replace(sizes=sample.sizes | {name: one})
            for name, value in sample.sizes.items()
            for one in less(value)
        ),
        *(
            sample._replace(attributes=sample.attributes | {name: one})
            for name, value in sample.attributes.items()
            for one in (less(value) if name in known else ())
        ),
        *(
            sample._replace(counts=sample.counts | {arg.name: one})
            for arg in op.args
            if (count := sample.counts.get(arg.name))
            for one in (*[None] * arg.optional, *less(count))
        ),
    ]
    return (candidate for candidate in candidates if is_valid(op, candidate, infer))
