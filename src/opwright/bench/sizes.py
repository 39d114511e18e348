"""The sizes that `--sizes` and `--shape` ask for, and how a sample call gets them."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opwright.frameworks.common.operator import described, tensors_in
from opwright.schema import samples
from opwright.schema.evaluate import Undefined
from opwright.schema.model import Kind, Op, Param
from opwright.schema.samples import Sample
from opwright.schema.solver import bound_sizes
from opwright.testing import arrays

MOST_ELEMENTS = 1 << 30


class Named(NamedTuple):
    """As after `--shape`. A run, such as `...`, may have several sizes."""

    sizes: Mapping[str, tuple[int, ...]]


Size = tuple[int, int] | Named  # or rows and columns


def text_of(size: Size) -> str:
    if isinstance(size, Named):
        return ",".join(f"{name}={'x'.join(map(str, run))}" for name, run in size.sizes.items())
    return "x".join(map(str, size))


def names_in(op: Op) -> set[str]:
    """Those that `--shape` can set."""
    numbers = {arg.name for arg in op.args if arg.kind is Kind.INT and not arg.is_needed_mask}
    return op.argument_sizes | numbers


def sample_of(op: Op, combination: int, args: Sequence[Any]) -> Sample | None:
    """None for a call that a sample cannot describe."""
    attributes = {
        arg.name: value for arg, value in zip(op.args, args, strict=True) if not arg.tensor
    }
    bound = bound_sizes(op, described(op, args, arrays.info_of))
    sizes = {name: size for name, size in bound.items() if name not in attributes}
    counts: dict[str, int | None] = {}
    for arg, value in zip(op.args, args, strict=True):
        if arg.tensor is None:
            continue
        tensors = tensors_in(arg, value)
        counts[arg.name] = None if value is None else len(tensors)
        runs = [position for position, item in enumerate(arg.shape) if item.is_run]
        if arg.csr or arg.optional_items or (len(runs) > 1 and _has_wildcard(arg)):
            return None
        for member, tensor in enumerate(tensors):
            sizes |= _wildcard_sizes(arg, member, tensor.shape, runs[0] if runs else len(arg.shape))
    return Sample(combination, sizes, attributes, counts)


def _has_wildcard(arg: Param) -> bool:
    return any(item.is_wildcard for item in arg.shape)


def _wildcard_sizes(arg: Param, member: int, shape: Sequence[int], run: int) -> dict[str, Any]:
    extra = len(shape) - len(arg.shape)
    sizes: dict[str, Any] = {}
    for position, item in enumerate(arg.shape):
        key = samples.wildcard_key(arg, member, position)
        if item.is_wildcard and item.is_run:
            sizes[key] = tuple(shape[position : position + extra + 1])
        elif item.is_wildcard:
            sizes[key] = shape[position + extra if position > run else position]
    return sizes


def _with_size(sample: Sample, name: str, run: tuple[int, ...]) -> Sample:
    old = sample.attributes.get(name, sample.sizes.get(name))
    new = run if isinstance(old, tuple) else math.prod(run)
    if name in sample.attributes:
        return sample._replace(attributes=sample.attributes | {name: new})
    return sample._replace(sizes=sample.sizes | {name: new})


def resized(op: Op, sample: Sample, size: Size) -> Sample:
    """It may not be valid. Raises `Undefined` for an op that has no size to set."""
    if not isinstance(size, Named):
        return _with_rows_and_columns(op, sample, *size)
    for name in names_in(op).intersection(size.sizes):
        sample = _with_size(sample, name, size.sizes[name])
    return sample


def _with_rows_and_columns(op: Op, sample: Sample, rows: int, columns: int) -> Sample:
    """The first tensor gets that many elements, and its last axis the columns if it has others."""
    first = next((arg for arg in op.args if arg.shape and sample.counts.get(arg.name)), None)
    if first is None:
        raise Undefined("it has no size")
    names = []
    for position, item in enumerate(first.shape):
        own = [samples.wildcard_key(first, 0, position)] if item.is_wildcard else item.names()
        names += [name for name in own if name in sample.sizes or name in sample.attributes]
    if not names:
        raise Undefined("it has no size")

    alone = dataclasses.replace(op, args=(first,))

    def reaching(start: Sample, name: str, axes: slice, wanted: int) -> Sample:
        """With the least value of `name` for which those axes have `wanted` elements."""

        def elements(value: int) -> int:
            try:
                info = samples.arguments(alone, _with_size(start, name, (value,)), 1 << 62)[
                    first.name
                ]
            except Undefined:
                return 0 if value < wanted else wanted
            return int(math.prod((info if first.kind is Kind.TENSOR else info[0]).shape[axes]))

        values = range(1, wanted + 1)
        found = min(bisect.bisect_left(values, wanted, key=elements), wanted - 1)
        return _with_size(start, name, (values[found],))

    if names[0] != names[-1]:
        sample = reaching(sample, names[-1], slice(-1, None), columns)
    elif isinstance(sample.sizes.get(names[0]), tuple):
        return _with_size(sample, names[0], (rows, columns))
    return reaching(sample, names[0], slice(None), rows * columns)
