"""How a gradient op or a jvp op connects to its forward op, by name.

A slot is a position among the forward op's arguments, followed by its results. A `mut` argument is
both an input, with its old value, and an output, with its new one.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from opwright.errors import choices
from opwright.schema.model import Kind, Op, Param
from opwright.schema.source import Fault, Location


def input_slots(op: Op) -> list[int]:
    return [slot for slot, arg in enumerate(op.args) if arg.tensor]


def output_slots(op: Op) -> list[int]:
    """The `mut` arguments, and then the results that are tensors."""
    written = [slot for slot, arg in enumerate(op.args) if arg.mut]
    return written + [slot for slot, result in enumerate(op.results, len(op.args)) if result.tensor]


class Mode(Enum):
    """Which way derivatives go. The value is the declaration's key."""

    REVERSE = "backward"
    FORWARD = "jvp"

    @property
    def suffix(self) -> str:
        return "_grad" if self is Mode.REVERSE else "_tangent"

    @property
    def noun(self) -> str:
        return "gradient" if self is Mode.REVERSE else "tangent"

    def op_named_by(self, forward: Op) -> str | None:
        return forward.backward if self is Mode.REVERSE else forward.jvp

    def incoming(self, forward: Op) -> list[int]:
        """The slots whose derivatives the op may take."""
        return output_slots(forward) if self is Mode.REVERSE else input_slots(forward)

    def outgoing(self, forward: Op) -> list[int]:
        """The slots whose derivatives it may return."""
        return input_slots(forward) if self is Mode.REVERSE else output_slots(forward)


class Source(Enum):
    VALUE = "value"  # a forward argument or result. For a `mut` argument, its new value
    GRADIENT = "gradient"  # the gradient of an output, or in forward mode the tangent of an input
    SHAPE = "shape"  # the shape of a forward argument
    NEEDED = "needed"  # the `needed_mask` of the results that are asked for. Its slot is -1


class Wire(NamedTuple):
    source: Source
    slot: int


class Wiring(NamedTuple):
    wires: tuple[Wire, ...]  # for each argument of the gradient op
    gradients: dict[int, int]  # from a slot to the result that is its gradient, or its tangent


def _offered(forward: Op, mode: Mode) -> dict[str, list[Wire]]:
    """The names that a gradient op's arguments may have, and all that each could mean."""
    offered: dict[str, list[Wire]] = collections.defaultdict(list)
    incoming = mode.incoming(forward)
    for slot, param in enumerate(forward.args + forward.results):
        if not param.is_needed_mask:
            offered[param.name].append(Wire(Source.VALUE, slot))
        if slot in incoming:
            offered[param.name + mode.suffix].append(Wire(Source.GRADIENT, slot))
    if mode is Mode.FORWARD:
        # A jvp op that takes `out` returns `out_tangent`, which cannot be renamed. In its own jvp
        # op, that name is the tangent of `out`.
        for result in forward.results:
            tangents = [wire for wire in offered[result.name] if wire.source is Source.GRADIENT]
            offered[result.name] = tangents or offered[result.name]
    for slot, arg in enumerate(forward.args):
        if arg.kind is Kind.TENSOR:
            offered.setdefault(f"{arg.name}_shape", [Wire(Source.SHAPE, slot)])
    return dict(offered)


def _meanings(arg: Param, backward: Op, offered: dict[str, list[Wire]]) -> list[Wire]:
    """An alias counts too: higher orders need one where two of their names would be the same."""
    if arg.is_needed_mask:
        return [Wire(Source.NEEDED, -1)]
    aliases = [alias for alias, name in backward.aliases if name == arg.name]
    for name in (arg.name, *aliases):
        if name in offered:
            return offered[name]
    return []


def _wanted(forward: Op, mode: Mode) -> dict[str, int]:
    """The names that a gradient op's results may have, and the slot that each is for."""
    params = forward.args + forward.results
    return {params[slot].name + mode.suffix: slot for slot in mode.outgoing(forward)}


def wire(forward: Op, backward: Op, mode: Mode = Mode.REVERSE) -> Wiring:
    """The wiring of two ops that have no `name_faults`."""
    offered = _offered(forward, mode)
    wanted = _wanted(forward, mode)
    return Wiring(
        tuple(_meanings(arg, backward, offered)[0] for arg in backward.args),
        {wanted[result.name]: index for index, result in enumerate(backward.results)},
    )


def gradient_fault(forward: Op, backward: Op, mode: Mode, at: Location, predicate: str) -> Fault:
    role = "gradient" if mode is Mode.REVERSE else "jvp"
    return Fault(at, f"{backward.name}, the {role} of {forward.name}, {predicate}")


def name_faults(forward: Op, backward: Op, mode: Mode = Mode.REVERSE) -> Iterator[Fault]:
    """What keeps the two from being wired at all: a name, or a kind of value."""
    fault = functools.partial(gradient_fault, forward, backward, mode)
    offered = _offered(forward, mode)
    meanings = [_meanings(arg, backward, offered) for arg in backward.args]
    for arg, wires in zip(backward.args, meanings, strict=True):
        if not wires:
            hint = choices(arg.name, offered)
            yield fault(arg.at, f"takes '{arg.name}', which nothing supplies. {hint}")
        elif len(wires) > 1:
            yield fault(arg.at, _ambiguity(forward, mode, wires))
        elif misfit := _argument_misfit(forward, arg, wires[0]):
            yield fault(arg.at, f"takes '{arg.name}: {arg.text}', {misfit}")
    for result in backward.results:
        if misfit := _result_misfit(forward, mode, result):
            yield fault(result.at, misfit)
    taken, given = ("result", "argument") if mode is Mode.REVERSE else ("argument", "result")
    if not backward.results:
        advice = f"Return '<{given}>{mode.suffix}' for some {given}."
        yield fault(backward.at, f"returns nothing. {advice}")
    sources = {meaning.source for wires in meanings for meaning in wires}
    if all(meanings) and Source.GRADIENT not in sources:
        params = forward.args + forward.results
        names = [params[slot].name + mode.suffix for slot in mode.incoming(forward)]
        advice = f"Add '{names[0]}' to its 'args'." if names else f"Remove '{mode.value}'."
        yield fault(backward.at, f"takes the {mode.noun} of no {taken}. {advice}")


def _ambiguity(forward: Op, mode: Mode, wires: list[Wire]) -> str:
    params = forward.args + forward.results
    value, gradient = sorted(wires, key=lambda meaning: meaning.source is Source.GRADIENT)
    name = params[value.slot].name
    return (
        f"takes '{name}', which is both a value of {forward.name} and the {mode.noun} of its "
        f"'{params[gradient.slot].name}'. In {forward.name}, rename the value, as to 'v', and "
        f"write 'aliases: {{{name}: v}}'."
    )


def _argument_misfit(forward: Op, arg: Param, meaning: Wire) -> str | None:
    if meaning.source is Source.NEEDED:
        return None
    origin = (forward.args + forward.results)[meaning.slot]
    if meaning.source is Source.SHAPE:
        if arg.kind is not Kind.INTS:
            return f"which is the shape of '{origin.name}'. Write list[int]."
    elif not _are_alike(arg, origin):
        return f"but '{origin.name}' is {origin.text}. Make them alike."
    if arg.mut:
        return "and must not change what autograd holds. Remove 'mut'."
    if origin.may_be_absent and not arg.optional:
        return f"but '{origin.name}' may be absent. Add '| None'."
    return None


def _result_misfit(forward: Op, mode: Mode, result: Param) -> str | None:
    wanted = _wanted(forward, mode)
    if result.name not in wanted:
        verb = "takes" if mode is Mode.REVERSE else "gives"
        hint = choices(result.name, wanted) or f"The forward op {verb} no tensor."
        return f"returns '{result.name}', which has nowhere to go. {hint}"
    origin = (forward.args + forward.results)[wanted[result.name]]
    if not _are_alike(result, origin):
        return (
            f"returns '{result.name}: {result.text}', but '{origin.name}' is {origin.text}. "
            "Make them alike."
        )
    return None


def _are_alike(first: Param, second: Param) -> bool:
    return first.kind is second.kind and first.csr == second.csr and first.host == second.host
