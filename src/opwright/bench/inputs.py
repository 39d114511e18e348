"""The arguments that an op is timed with."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwright.bench.sizes import MOST_ELEMENTS, Named, Size, names_in, resized, sample_of, text_of
from opwright.errors import ArgumentError
from opwright.frameworks.common.operator import Operator, listed, map_tensors, tensors_of
from opwright.schema import samples
from opwright.schema.evaluate import Undefined
from opwright.schema.model import Kind, Op
from opwright.schema.samples import Sample, Style
from opwright.schema.solver import solve
from opwright.schema.wiring import Mode
from opwright.testing import arrays
from opwright.testing.cases import Cases, checked_case, unguessable
from opwright.testing.outcome import Case, Untested

# The sizes that are not asked for. The later ones are for conditions that the first does not meet.
_OTHER_SIZES = ((8,), (1,), (1, 2, 4, 8), (16, 32, 64, 128))
_DRAWS = 5  # for each


class Call(NamedTuple):
    args: list[Any]
    note: str = ""  # how it differs from what was asked for
    is_fixed: bool = False  # it is the same for every size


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


def arguments(cases: Cases, operator: Operator, combination: int, size: Size) -> Call:
    op = operator.op
    written = cases.reference.function(f"{op.name}_bench")
    if written and not isinstance(size, Named):
        return Call(_from_bench(operator, combination, written, size))
    for forward, mode in itertools.product(cases.operators.values(), Mode):
        is_forward = mode.op_named_by(forward.op) == op.name
        fits = is_forward and forward.op.combinations == op.combinations
        if fits and forward.op.name not in _gradients_of(operator):
            given = arguments(cases, forward, combination, size)
            case = Case(op.name, combination, 0, 0)
            return Call(
                cases.gradient_arguments(forward, given.args, case, mode),
                given.note,
                given.is_fixed,
            )
    if isinstance(size, Named) and names_in(op).isdisjoint(size.sizes):
        own = ", ".join(sorted(names_in(op))) or "none"
        raise Untested(f"--shape names none of its sizes, which are: {own}")
    if cases.reference.function(f"{op.name}_cases"):
        return _from_cases(cases, operator, combination, size)
    if written:
        model = _from_bench(operator, combination, written, (1, 64))
        return _like(operator, combination, model, size, f"{op.name}_bench")
    if unknown := unguessable(op):
        raise Untested(f"{unknown}. Write {op.name}_cases or {op.name}_bench in reference.py.")
    return _drawn(operator, combination, size)


def _from_bench(
    operator: Operator, combination: int, function: Callable[..., Any], size: tuple[int, int]
) -> list[Any]:
    op = operator.op
    dtypes = {name: arrays.dtype_of(dtype) for name, dtype in op.types(combination).items()}
    written = function(np.random.default_rng(0), *size, **dtypes)
    return checked_case(operator, written, f"{op.name}_bench")


def _checked(operator: Operator, sample: Sample, size: Size) -> dict[str, Any]:
    """The resized call, in the form that the solver takes."""
    op = operator.op
    try:
        infos = samples.arguments(op, resized(op, sample, size), MOST_ELEMENTS)
        solve(op, infos, operator.infer)
    except Undefined:
        reason = f"it has no size to set, or a tensor would have over {MOST_ELEMENTS} elements"
    except ArgumentError as error:
        reason = str(error).removeprefix(f"{op.name}: ").rstrip(".")
    else:
        return infos
    raise Untested(
        f"at {text_of(size)}, {reason}. Give its sizes with --shape, or write {op.name}_bench in "
        "reference.py."
    )


def _unnamed(op: Op, sample: Sample, size: Size) -> str:
    if not isinstance(size, Named):
        return ""
    own = sample.sizes | sample.attributes
    left = [
        f"{name}={own[name]}"
        for name in sorted(op.argument_sizes - size.sizes.keys())
        if name in own
    ]
    return f"--shape leaves {', '.join(left)}" if left else ""


def _random_tensors(op: Op, infos: dict[str, Any]) -> list[Any]:
    rng = np.random.default_rng(0)
    return map_tensors(lambda _, info: arrays.random_tensor(rng, info), op.args, infos.values())


def _drawn(operator: Operator, combination: int, size: Size) -> Call:
    op = operator.op
    refusals = []
    for sizes, seed in itertools.product(_OTHER_SIZES, range(_DRAWS)):
        style = Style(sizes, ranks=(1,), optionals=True)
        sample = samples.draw(op, combination, random.Random(seed), style, operator.infer, 20)
        if sample is None:
            continue
        # A drawn flag would choose the kernel's path by chance.
        flags = {
            arg.name: arg.default for arg in op.args if arg.kind is Kind.BOOL and arg.has_default
        }
        usual = sample._replace(attributes=sample.attributes | flags)
        sample = usual if samples.is_valid(op, usual, operator.infer) else sample
        try:
            infos = _checked(operator, sample, size)
        except Untested as refusal:
            refusals.append(refusal)
            continue
        return Call(_random_tensors(op, infos), _unnamed(op, sample, size))
    advice = f"Write {op.name}_cases or {op.name}_bench in reference.py."
    raise refusals[0] if refusals else Untested(f"no drawn call meets its conditions. {advice}")


def _from_cases(cases: Cases, operator: Operator, combination: int, size: Size) -> Call:
    """Integers may be offsets or lengths, which only `--shape` is trusted to repeat."""
    op = operator.op
    own = [
        case for case in cases.of(op.name) if case.combination == combination and not case.gradients
    ]
    calls = (cases.arguments(case)[1] for case in own)
    largest = max(
        calls, key=lambda args: sum(tensor.size for _, tensor in tensors_of(op.args, args))
    )
    source = f"{op.name}_cases"
    if isinstance(size, Named):
        return _like(operator, combination, largest, size, source)
    if not any(
        _is_integer(tensor) and tensor.size > 1 for _, tensor in tensors_of(op.args, largest)
    ):
        with contextlib.suppress(Untested):  # the note below says what is timed in its place
            return _like(operator, combination, largest, size, source)
    note = (
        f"it is timed on the largest of {source}. "
        f"For other sizes, give --shape, or write {op.name}_bench"
    )
    return Call(largest, note, is_fixed=True)


def _like(operator: Operator, combination: int, model: list[Any], size: Size, source: str) -> Call:
    """The call `model` at another size, with its values repeated."""
    op = operator.op
    sample = sample_of(op, combination, model)
    if sample is None:
        raise Untested(
            f"the calls of {source} cannot be resized. Use --sizes, with {op.name}_bench."
        )
    infos = _checked(operator, sample, size)
    olds = [tensor for _, tensor in tensors_of(op.args, model)]
    news = [info for _, info in tensors_of(op.args, list(infos.values()))]
    _check_indices_fit(olds, news, source)
    values = iter(olds)
    args = map_tensors(lambda _, info: np.resize(next(values), info.shape), op.args, infos.values())
    notes = [_unnamed(op, sample, size)]
    if any(
        _is_integer(old) and old.shape != tuple(new.shape)
        for old, new in zip(olds, news, strict=True)
    ):
        notes.append(f"its integers are those of {source}, repeated or cut to fit")
    return Call(args, ", and ".join(filter(None, notes)))


def _is_integer(tensor: Any) -> bool:
    return tensor.dtype.kind in "iu"


def _check_indices_fit(olds: Sequence[Any], news: Sequence[Any], source: str) -> None:
    """An integer may be an index or an end offset into any other tensor's axis that it fits."""
    for indices in olds:
        if not _is_integer(indices) or not indices.size:
            continue
        most = int(indices.max())
        for old, new in zip(olds, news, strict=True):
            axes = zip(reversed(old.shape), reversed(new.shape), strict=False)
            for before, after in axes:
                if old is not indices and after < before and after <= most <= before:
                    raise Untested(
                        f"the indices in {source} may not fit an axis of {after}. "
                        f"Make it at least {before}."
                    )


def _gradients_of(operator: Operator) -> set[str]:
    """The op and those that its `backward` and `jvp` lead to, which may come round again."""
    reached = [operator]
    for earlier in reached:  # it grows as it is walked
        for later in (earlier.gradient.backward, earlier.tangent.backward):
            if later and later not in reached:
                reached.append(later)
    return {later.op.name for later in reached}
