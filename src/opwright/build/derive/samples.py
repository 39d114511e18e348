"""The calls of an op that the build derives the gradient of, as include/opwright/derive/tracer.cc
reads them: whole numbers, with each list after its length."""

from __future__ import annotations

import math
import random
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from opwright.schema.dtypes import DTYPES, INDEX
from opwright.schema.model import Kind, Op, Param
from opwright.schema.samples import Infer, Sample, Style, arguments, draw, is_valid
from opwright.schema.solver import solve

# Traits in include/opwright/derive/kernel.h.
_IS_INPUT = 1
_IS_OUTPUT = 2
_IS_HOST = 4
_IS_LIST = 8
# OW_VALUE_INT and its kin, in abi.h.
_VALUE_KINDS = {
    Kind.INT: 1,
    Kind.BOOL: 2,
    Kind.FLOAT: 3,
    Kind.TENSOR: 7,
    Kind.STR: 9,
    Kind.INTS: 32,
    Kind.FLOATS: 33,
    Kind.TENSORS: 34,
    Kind.BOOLS: 37,
}
_PACKINGS = {Kind.INTS: "q", Kind.FLOATS: "d", Kind.BOOLS: "?"}

_SMALL = (3, 5, 7, 11)
_ROUND = (16, 32, 64, 128)
# The call with every optional comes first: its programs also serve those with fewer gradients.
_USUAL = (
    *(Style(sizes, ranks=(2,), optionals=True) for sizes in (_SMALL, _ROUND)),
    Style(_ROUND, optionals=False),
    *(Style(sizes) for sizes in (_SMALL, _ROUND, _ROUND)),
    Style((2, 4, 8), long=8192),
)
_UNUSUAL = (Style((1,), ranks=(0, 1)), Style((0,), ranks=(1,)), Style((0, 1, 2)), Style((0, 1, 2)))
_MOST_LITERALS = 16


class _Call(NamedTuple):
    sample: Sample
    is_usual: bool  # its programs are compiled


def values_of(op: Op) -> list[Param]:
    """What a kernel's call holds, in order."""
    return [param for param in op.args + op.results if param.kind is not Kind.DTYPE]


def traits_of(op: Op, param: Param) -> int:
    if param.tensor is None:
        return 0
    is_result = param in op.results
    traits = {
        _IS_INPUT: not is_result,
        _IS_OUTPUT: is_result or param.mut,
        _IS_HOST: param.host,
        _IS_LIST: param.kind is Kind.TENSORS,
    }
    return sum(trait for trait, holds in traits.items() if holds)


def op_with_samples(op: Op, is_derived: bool, source_text: str, infer: Infer) -> list[int]:
    calls = list(_calls(op, source_text, infer))
    numbers = [*_bytes(op.name.encode()), int(is_derived), len(calls), len(values_of(op))]
    for sample, is_usual in calls:
        numbers += [sample.combination, int(is_usual), *_values(op, sample, infer)]
    return numbers


def _calls(op: Op, source_text: str, infer: Infer) -> Iterator[_Call]:
    for combination in range(len(op.combinations)):
        rng = random.Random(0)
        drawn = (draw(op, combination, rng, style, infer) for style in _USUAL)
        usual = list(filter(None, drawn))
        if usual and is_valid(op, plain := _with_defaults(op, usual[0]), infer):
            usual[0] = plain  # `opwright where` shows the first
        yield from (_Call(sample, is_usual=True) for sample in usual)
        for sample in usual[:1]:
            variants = _with_other_attributes(op, sample, source_text)
            yield from (call for call in variants if is_valid(op, call.sample, infer))
        for style in _UNUSUAL:
            if unusual := draw(op, combination, rng, style, infer, attempts=10):
                yield _Call(unusual, is_usual=False)


def _with_defaults(op: Op, sample: Sample) -> Sample:
    defaults = {arg.name: arg.default for arg in op.args if arg.has_default and not arg.tensor}
    return sample._replace(attributes=sample.attributes | defaults)


def _with_other_attributes(op: Op, sample: Sample, source_text: str) -> Iterator[_Call]:
    """The values that a kernel is likely to branch on, among them those that its source names."""
    compared = re.findall(r"(?:[=!<>]=|[<>]|\bcase)\s*(-?[0-9]{1,9})\b(?!\.)", source_text)
    numbers = [int(number) + step for number in compared for step in (0, 1)]
    candidates: dict[Kind, Sequence[Any]] = {
        Kind.BOOL: (False, True),
        Kind.INT: (0, 1, 2, -1, *numbers),
        Kind.FLOAT: (0.0, 0.3, 1.0, 2.0, -1.0),
        Kind.STR: re.findall(r'"([^"\\\n]{1,40})"', source_text),
    }
    for arg in op.args:
        if arg.is_needed_mask:
            continue
        for value in list(dict.fromkeys(candidates.get(arg.kind, ())))[:_MOST_LITERALS]:
            variant = sample._replace(attributes=sample.attributes | {arg.name: value})
            yield _Call(variant, is_usual=value != 1.0 or arg.kind is not Kind.FLOAT)


def _values(op: Op, sample: Sample, infer: Infer) -> Iterator[int]:
    given = arguments(op, sample)
    types = op.types(sample.combination)
    shapes = dict(zip(op.results, solve(op, given, infer).shapes, strict=True))
    for param in values_of(op):
        yield traits_of(op, param)
        if param in shapes:
            value: Any = shapes[param] if param.tensor else 0
        else:
            value = _shapes_in(param, given[param.name])
        if value is None:
            yield 0
            continue
        yield _VALUE_KINDS[param.kind]
        if param.tensor:
            listed = value if param.kind is Kind.TENSORS else [value]
            yield from _tensors(param.tensor.dtype(types), listed, param.host)
        else:
            yield from _attribute(param.kind, value)


def _shapes_in(arg: Param, value: Any) -> Any:
    if value is None or arg.tensor is None:
        return value
    return [tensor.shape for tensor in value] if arg.kind is Kind.TENSORS else value.shape


def _tensors(dtype: str, shapes: Sequence[Sequence[int]], is_host: bool) -> Iterator[int]:
    yield len(shapes)
    for shape in shapes:
        yield from (INDEX[dtype], len(shape), *shape)
        if is_host:  # host code may read it: each integer is 1
            one = (1).to_bytes(DTYPES[dtype].bytes, "little")
            yield from _bytes(one * math.prod(shape))


def _attribute(kind: Kind, value: Any) -> Iterable[int]:
    if kind is Kind.FLOAT:
        return struct.unpack("q", struct.pack("d", value))
    if kind is Kind.STR:
        return [len(value.encode()), *_bytes(value.encode())]
    if kind in _PACKINGS:
        return [len(value), *_bytes(struct.pack(f"{len(value)}{_PACKINGS[kind]}", *value))]
    return [int(value)]


def _bytes(data: bytes) -> list[int]:
    return [len(data), *data]
