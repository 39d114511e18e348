"""How a gradient op's arguments and results connect to its forward op's, by name."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from opwright.errors import choices
from opwright.schema.model import Kind, Op, Param
from opwright.schema.source import Location

Fault = tuple[Location, str]


class Source(Enum):
    VALUE = "value"  # a forward argument or result
    GRADIENT = "gradient"  # the gradient of a forward result
    SHAPE = "shape"  # the shape of a forward argument


class Wire(NamedTuple):
    source: Source
    slot: int  # among the forward op's arguments, then its results


class Wiring(NamedTuple):
    wires: tuple[Wire, ...]  # for each argument of the gradient op
    gradients: dict[int, int]  # from a forward argument to the result that is its gradient


def _offered(forward: Op) -> dict[str, list[Wire]]:
    """The names that a gradient op's arguments may have, and all that each could mean."""
    offered: dict[str, list[Wire]] = collections.defaultdict(list)
    for slot, param in enumerate(forward.args + forward.results):
        offered[param.name].append(Wire(Source.VALUE, slot))
        if slot >= len(forward.args) and param.tensor:
            offered[f"{param.name}_grad"].append(Wire(Source.GRADIENT, slot))
    for slot, arg in enumerate(forward.args):
        if arg.kind is Kind.TENSOR:
            offered.setdefault(f"{arg.name}_shape", [Wire(Source.SHAPE, slot)])
    return dict(offered)


def _meanings(arg: Param, backward: Op, offered: dict[str, list[Wire]]) -> list[Wire]:
    """An alias counts too: higher orders need one where two of their names would be the same."""
    names = [*(alias for alias, name in backward.aliases if name == arg.name), arg.name]
    return offered.get(arg.name) or next(filter(None, map(offered.get, names)), [])


def _wanted(forward: Op) -> dict[str, int]:
    return {f"{arg.name}_grad": slot for slot, arg in enumerate(forward.args) if arg.tensor}


def wire(forward: Op, backward: Op) -> Wiring:
    """The wiring of two ops that have no `name_faults`."""
    offered, wanted = _offered(forward), _wanted(forward)
    return Wiring(
        tuple(_meanings(arg, backward, offered)[0] for arg in backward.args),
        {wanted[result.name]: index for index, result in enumerate(backward.results)},
    )


def name_faults(forward: Op, backward: Op) -> Iterator[Fault]:
    """What keeps the two from being wired at all: a name, or a kind of value."""
    subject = f"{backward.name}, the gradient of {forward.name},"
    offered, wanted = _offered(forward), _wanted(forward)
    params = forward.args + forward.results
    sources: set[Source] = set()
    for arg in backward.args:
        meanings = _meanings(arg, backward, offered)
        sources |= {source for source, _ in meanings}
        if len(meanings) > 1:
            name, owner = (params[slot].name for _, slot in sorted(meanings, key=_is_gradient))
            yield (
                arg.at,
                f"{subject} takes '{name}', which is both a value of {forward.name} and the "
                f"gradient of its '{owner}'. In {forward.name}, rename the value, as to 'v', and "
                f"write 'aliases: {{{name}: v}}'.",
            )
            continue
        if not meanings:
            hint = choices(arg.name, offered)
            yield arg.at, f"{subject} takes '{arg.name}', which nothing supplies. {hint}"
            continue
        source, slot = meanings[0]
        origin, takes = params[slot], f"{subject} takes '{arg.name}: {arg.text}'"
        if source is Source.SHAPE and arg.kind is not Kind.INTS:
            yield arg.at, f"{takes}, which is the shape of '{origin.name}'. Write list[int]."
        elif source is not Source.SHAPE and _form(arg) != _form(origin):
            yield arg.at, f"{takes}, but '{origin.name}' is {origin.text}. Make them alike."
        elif arg.mut:
            yield arg.at, f"{takes}, and must not change what autograd holds. Remove 'mut'."
        elif origin.may_be_absent and not arg.optional:
            yield arg.at, f"{takes}, but '{origin.name}' may be absent. Add '| None'."
    for result in backward.results:
        if result.name not in wanted:
            hint = choices(result.name, wanted) or "The forward op takes no tensor."
            yield result.at, f"{subject} returns '{result.name}', which has nowhere to go. {hint}"
        elif _form(result) != _form(origin := forward.args[wanted[result.name]]):
            yield (
                result.at,
                f"{subject} returns '{result.name}: {result.text}', but '{origin.name}' is "
                f"{origin.text}. Make them alike.",
            )
    if not backward.results:
        yield backward.at, f"{subject} returns nothing. Return '<argument>_grad' for some argument."
    if Source.GRADIENT not in sources and all(
        _meanings(a, backward, offered) for a in backward.args
    ):
        names = [f"{result.name}_grad" for result in forward.results if result.tensor]
        advice = f"Add '{names[0]}' to its 'args'." if names else "Remove 'backward'."
        yield backward.at, f"{subject} takes the gradient of no result. {advice}"


def _is_gradient(one: Wire) -> bool:
    return one.source is Source.GRADIENT


def _form(param: Param) -> tuple[object, ...]:
    return param.kind, param.csr, param.tensor is not None and param.tensor.host
