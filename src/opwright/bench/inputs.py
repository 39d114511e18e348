"""The arguments that an op is timed with, for a size given as rows and columns."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.errors import ArgumentError
from opwright.frameworks.common.operator import Operator, listed, map_tensors, tensors_of
from opwright.schema import samples
from opwright.schema.evaluate import Undefined
from opwright.schema.model import Dim, Op
from opwright.schema.samples import Sample, Style
from opwright.schema.solver import solve
from opwright.schema.wiring import Mode
from opwright.testing import arrays
from opwright.testing.cases import Cases, checked_case, unguessable
from opwright.testing.outcome import Case, Untested

Size = tuple[int, int]
_MOST_ELEMENTS = 1 << 30


def call_on_cpu(operator: Operator, args: Sequence[Any]) -> list[Any]:
    """The `mut` arguments and then the results, of a call on copies of the former."""
    op = operator.op
    own = arrays.copies(op, args) if op.writes else args
    results = listed(op, operator.function(*own))
    return [value for arg, value in zip(op.args, own, strict=True) if arg.mut] + results


def largest_shape(op: Op, args: Sequence[Any]) -> list[int]:
    """That of the first tensor with the most elements."""
    tensors = [tensor for _, tensor in tensors_of(op.args, args)]
    return list(max(tensors, key=lambda tensor: tensor.size).shape) if tensors else []


def arguments(cases: Cases, operator: Operator, combination: int, size: Size) -> list[Any]:
    op = operator.op
    rng = np.random.default_rng(0)
    if written := cases.reference.function(f"{op.name}_bench"):
        dtypes = {name: arrays.dtype_of(dtype) for name, dtype in op.types(combination).items()}
        return checked_case(operator, written(rng, *size, **dtypes), f"{op.name}_bench")
    for forward, mode in itertools.product(cases.operators.values(), Mode):
        is_forward = mode.op_named_by(forward.op) == op.name
        fits = is_forward and forward.op.combinations == op.combinations
        if fits and forward.op.name not in _gradients_of(operator):
            given = arguments(cases, forward, combination, size)
            return cases.gradient_arguments(forward, given, Case(op.name, combination, 0, 0), mode)
    advice = f"Write {op.name}_bench in reference.py."
    if unknown := unguessable(op):
        raise Untested(f"{unknown}. {advice}")
    style = Style((8,), (1,), optionals=True)
    if small := samples.draw(op, combination, random.Random(0), style, operator.infer):
        try:
            infos = samples.arguments(op, _resized(op, small, size), _MOST_ELEMENTS)
            solve(op, infos, operator.infer)
            return map_tensors(
                lambda _, info: arrays.random_tensor(rng, info), op.args, infos.values()
            )
        except (ArgumentError, Undefined):
            pass
    raise Untested(f"no call of this size meets its conditions. {advice}")


def _gradients_of(operator: Operator) -> set[str]:
    """The op and those that its `backward` and `jvp` lead to, which may come round again."""
    reached = [operator]
    for earlier in reached:  # it grows as it is walked
        for later in (earlier.gradient.backward, earlier.tangent.backward):
            if later and later not in reached:
                reached.append(later)
    return {later.op.name for later in reached}


def _resized(op: Op, sample: Sample, size: Size) -> Sample:
    """The first tensor's first size becomes the rows, and its last the columns."""
    first = next((arg for arg in op.args if arg.shape), None)
    if first is None:
        raise Undefined("it has no size")
    names = []
    for position, item in enumerate(first.shape):
        if item.kind in (Dim.ANY, Dim.ANY_RUN):
            names.append(f"{first.name}.0.{position}")  # as a sample names what has no name
        else:
            names += item.names() or [item.name]
    names = [name for name in names if name in sample.sizes]
    wanted: dict[str, tuple[int, ...]] = dict.fromkeys(names, size)
    if len(names) > 1:
        wanted = {names[0]: size[:1], names[-1]: size[1:]}
    sizes = dict(sample.sizes)
    for name, part in wanted.items():
        sizes[name] = part if isinstance(sizes[name], tuple) else int(np.prod(part))
    return sample._replace(sizes=sizes)
