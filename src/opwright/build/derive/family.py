"""The ops that one `backward: auto` adds: both modes, to the second order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opwright.build.derive.checks import cannot_derive, has_gradient
from opwright.build.derive.declarations import derivative, redeclared
from opwright.build.derive.listing import describe
from opwright.build.derive.samples import values_of
from opwright.build.derive.shapes import Piece
from opwright.build.derive.tracing import Trace
from opwright.errors import fail_on
from opwright.schema.model import Op, Param
from opwright.schema.wiring import Mode
from opwright.util.text import unused_name

_SUFFIXES = {Mode.REVERSE: "_grad", Mode.FORWARD: "_jvp"}


@dataclass(frozen=True)
class Member:
    op: Op
    mode: Mode
    parent: Member | None  # None if that is the forward op
    pieces: dict[Param, list[Piece]]


class Family:
    def __init__(self, forward: Op, trace: Trace, taken_names: set[str]) -> None:
        fail_on(cannot_derive(forward, reason) for reason in _refusals(forward, trace))
        self.trace = trace
        self.members: list[Member] = []
        self._taken_names = taken_names
        # A jvp that is written by hand stays.
        modes = [Mode.REVERSE] if forward.jvp else list(Mode)
        keys = {}
        for mode in modes:
            name = self._name(forward.name, mode)
            names = {second: self._name(name, second) for second in Mode}
            op, pieces = derivative(forward, name, mode, _saved(forward, trace), trace.lost)
            op = redeclared(op, **{second.value: names[second] for second in Mode})
            first = Member(op, mode, None, pieces)
            self.members.append(first)
            for second in Mode:
                child, _ = derivative(op, names[second], second, saved=None, lost=())
                self.members.append(Member(child, second, first, {}))
            keys[mode.value] = name
        self.traced = forward  # whose arguments and results the trace and the pieces name
        self.forward = redeclared(forward, **keys)

    def _name(self, parent: str, mode: Mode) -> str:
        return unused_name(parent + _SUFFIXES[mode], self._taken_names)

    def notes(self) -> Iterator[str]:
        name = self.forward.name
        for arg, reason in self.trace.lost.items():
            yield f"{name} has no gradient for '{arg.name}': {reason}"
        if not self.trace.is_complete:
            yield (
                f"{name} saves all its arguments for the gradient, since sample calls did not "
                "reach every step in its file. Under 'require', name the values that lead to the "
                "others"
            )

    def listing(self) -> list[str]:
        """What the gradient saves and computes, for one sample call."""
        gradient = self.members[0].op
        taken = {arg.name for arg in gradient.args if arg.tensor}
        saved = [param.name for param in values_of(self.traced) if param.name in taken]
        steps = describe(self.trace.listing, self.trace.buffer_names)
        return [f"saves: {', '.join(saved) or 'nothing'}", *steps]


def _saved(forward: Op, trace: Trace) -> list[Param]:
    return trace.saved if trace.is_complete else [*trace.saved, *forward.args]


def _refusals(forward: Op, trace: Trace) -> Iterator[str]:
    if trace.refusal:
        yield trace.refusal
    elif trace.crash:
        yield (
            f"its kernel crashes on tensors of the shapes {trace.crash} that have no memory, so "
            "its host code must be reading or writing one. Reach a tensor's data only through "
            "steps, or declare it 'host'. `opwright test` without 'backward' names the line."
        )
    elif not trace.combinations:
        why = f"its kernel refused each: {trace.failure}" if trace.failure else "none was found"
        yield f"that needs a sample call, and {why}. State the op's conditions under 'require'."
    is_all = all(arg in trace.lost for arg in forward.args if has_gradient(forward, arg))
    for arg, reason in trace.lost.items():
        if arg.mut or is_all:
            yield (
                f"'{arg.name}' can have no gradient: {reason}. Return a new tensor in place of "
                "writing that one, or write the gradient op by hand."
            )
