"""What the call module records by itself, for an op with one dense result and no lists.

It is a list: each attribute and each tensor's shape, then a bit for each argument that records a
gradient, and then an item of the framework's own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from opwright.frameworks.common.gradient import Gradient
from opwright.frameworks.common.tape import Tape
from opwright.schema.needed import needed_mask
from opwright.schema.wiring import Source

# Where the last two items are.
RECORDING_BITS = -2
FRAMEWORKS_OWN = -1

_MOST_ARGUMENTS = 63  # the bits are those of an int64
_T = TypeVar("_T", bound=Tape)


def can_be_plain(gradient: Gradient) -> bool:
    return gradient.is_simple and len(gradient.op.args) <= _MOST_ARGUMENTS


def _recording_slots(bits: int) -> list[int]:
    return [slot for slot in range(bits.bit_length()) if bits >> slot & 1]


def as_tape(kind: type[_T], gradient: Gradient, recorded: Sequence[Any]) -> _T:
    """Its saved tensors are the node's."""
    *args, bits, _ = recorded
    values = [
        SimpleNamespace(shape=value) if arg.tensor and value is not None else value
        for arg, value in zip(gradient.op.args, args, strict=True)
    ]
    places = [((slot, 0), args[slot]) for slot in _recording_slots(bits)]
    places.append(((len(args), 0), ()))  # the only result
    return kind(gradient, [*values, None], [None], places)


class Shortcut(NamedTuple):
    """A backward pass that needs the gradient of every recording argument."""

    function: Callable[..., Any]
    # The function's arguments, from the list, the saved tensors, the result's gradient and `mask`.
    pick: Callable[[Sequence[Any]], Sequence[Any]]
    mask: int
    inputs: list[tuple[int, int]]  # each one's slot, and the number of the result for it


def shortcut(gradient: Gradient, bits: int) -> Shortcut | None:
    """None if such a pass has something to refuse."""
    results = gradient.wiring.gradients
    slots = _recording_slots(bits)
    if not gradient.backward or not gradient.grad_output_slots:
        return None
    if any(slot not in results for slot in slots):
        return None
    first_saved = len(gradient.op.args) + 2
    incoming = first_saved + len(gradient.tensor_slots)

    def place(source: Source, slot: int) -> int:
        if source is Source.VALUE and slot in gradient.tensor_slots:
            return first_saved + gradient.tensor_slots.index(slot)
        return {Source.GRADIENT: incoming, Source.NEEDED: incoming + 1}.get(source, slot)

    places = [place(source, slot) for source, slot in gradient.wiring.wires]
    only = slice(places[0], places[0] + 1)  # with one number, itemgetter gives no sequence
    return Shortcut(
        gradient.backward.function,
        operator.itemgetter(*places) if len(places) > 1 else operator.itemgetter(only),
        needed_mask(results[slot] for slot in slots),
        [(slot, results[slot]) for slot in slots],
    )
