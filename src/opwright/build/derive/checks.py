"""What keeps an op's gradient from being derived, as far as its declaration shows."""

from __future__ import annotations

from collections.abc import Iterator

from opwright.build.languages import CXX
from opwright.project.project import Project
from opwright.project.sources import Source
from opwright.schema.dtypes import INEXACT
from opwright.schema.model import Kind, Op, Param

BY_HAND = "Write its gradient op by hand."
_KINDS = (
    *(Kind.TENSOR, Kind.TENSORS, Kind.DTYPE),
    *(Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.STR, Kind.INTS, Kind.FLOATS, Kind.BOOLS),
)


def cannot_derive(op: Op, reason: str) -> str:
    return f"{op.at}: {op.name} has 'backward: auto', but {reason}"


def portable_sources(project: Project) -> list[Source]:
    return [source for source in project.sources if source.is_portable and source.language is CXX]


def source_of(project: Project, op: Op) -> Source | None:
    for source in portable_sources(project):
        if any(registration.op == op.name for registration in source.registrations):
            return source
    return None


def has_gradient(op: Op, param: Param) -> bool:
    """Whether it is floating under some combination of types, and on the op's device."""
    if param.tensor is None or param.host:
        return False
    return bool(op.possible_dtypes(param) & INEXACT)


def can_be_traced(op: Op) -> bool:
    return not any(map(_untraceable, op.args + op.results))


def _untraceable(param: Param) -> str | None:
    if param.csr:
        return "is sparse"
    if param.dynamic:
        return "has a '?' size"
    if param.kind not in _KINDS or param.optional_items:
        return f"is a {param.text}"
    return None


def refusals(project: Project) -> Iterator[str]:
    for op in project.derived_ops:
        for reason in _reasons(project, op):
            yield cannot_derive(op, reason)


def _reasons(project: Project, op: Op) -> Iterator[str]:
    if source_of(project, op) is None:
        yield (
            "no kernel under kernels/portable/, from which a gradient is derived. Write one, which "
            "your other kernels still win over, or write its gradient op by hand."
        )
    if op.effects:
        yield f"it has effects, and the gradient would run its host code again. {BY_HAND}"
    for param in op.args + op.results:
        if reason := _untraceable(param):
            yield f"'{param.name}' {reason}, which a derived gradient cannot take. {BY_HAND}"
        elif param.host and (param.mut or param in op.results):
            yield f"its host code writes '{param.name}', and only steps are derived. {BY_HAND}"
    if not any(has_gradient(op, arg) for arg in op.args):
        yield "no argument is a floating tensor. Remove 'backward'."
    outputs = [*(arg for arg in op.args if arg.mut), *op.results]
    if not any(has_gradient(op, output) for output in outputs):
        yield "it returns and writes no floating tensor. Remove 'backward'."
