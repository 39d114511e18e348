"""The ways in which a call may be split into calls on parts of its tensors, in every framework.

An op is split along its leading `...` and the sizes in its `split`. A gradient op or a jvp op is
split as its forward op is. Different splits of one call combine freely, as on a mesh's axes.

A slot is a position among an op's arguments, followed by its results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from opwright.errors import ArgumentError
from opwright.frameworks.common.operator import Operator, described, operator_of
from opwright.schema.evaluate import TensorInfo, differ
from opwright.schema.model import Dim, Kind, Op, Param
from opwright.schema.solver import solve
from opwright.schema.split import BATCH, can_split, depends_on_batch_rank, positions_of
from opwright.schema.wiring import Mode, Source, Wiring


class Unsplit(Enum):
    REPLICATED = "replicated"  # every part has all of it. So it is for an absent value, too
    PARTIAL = "partial"  # a result that is the sum of the parts' results


REPLICATED = Unsplit.REPLICATED
PARTIAL = Unsplit.PARTIAL

# For a tensor, the axis that is split, from 0. For a `list[int]` attribute, the index of the entry
# that holds the split size, and 0 for an `int` attribute that is that size.
Place = int | Unsplit
# A list of tensors has a tuple, with a place for each member.
Places = Place | tuple[Place, ...]

# From slots to what is known of them: a tensor's shape, a list of shapes, or an attribute.
_Known = dict[int, Any]


class Split(NamedTuple):
    """One axis along which a call's cases are independent."""

    name: str  # the size or run, as the op that declares it spells it
    size: int
    args: tuple[Places, ...]
    results: tuple[Places, ...]


class Call:
    """A call as far as its shapes go. `info` describes a tensor. Raises for a wrong call."""

    def __init__(
        self, operator: Operator, args: Sequence[Any], info: Callable[[Any], TensorInfo]
    ) -> None:
        self.operator = operator
        self.op = operator.op
        self._given = described(self.op, args, info)
        self.solution = solve(self.op, self._given, operator.infer)

    @functools.cached_property
    def splits(self) -> list[Split]:
        """Each has some tensor argument that is split. A call may always be left whole, too."""
        op = self.op
        if any(result.dynamic or result.csr for result in op.results):
            return []
        values = [*map(_shapes_or_attribute, op.args, self._given.values()), *self.solution.shapes]
        known = {slot: value for slot, value in enumerate(values) if value is not None}
        splits = []
        for name, places in _cuts(self.operator, known):
            every = [places.get(slot, REPLICATED) for slot in range(len(values))]
            args = tuple(every[: len(op.args)])
            sizes = [
                tensor.shape[place]
                for _, tensor, place in placed_tensors(op.args, self._given.values(), args)
                if isinstance(place, int)
            ]
            if sizes:
                splits.append(Split(name, sizes[0], args, tuple(every[len(op.args) :])))
        return splits

    def allows(self, lengths: Iterable[tuple[Split, int]]) -> bool:
        """Whether the op accepts a part that has this much of each split size.

        A `require` may rule out some, such as an empty or an odd one.
        """
        lengths = list(lengths)
        op = self.op
        args = with_local_attributes(op, list(self._given.values()), lengths)
        given = dict(zip(self._given, args, strict=True))
        wanted = list(self.solution.shapes)
        for split, length in lengths:
            for arg, places in zip(op.args, split.args, strict=True):
                if arg.tensor:
                    given[arg.name] = _resized(given[arg.name], places, length)
            wanted = [_resized(*pair, length) for pair in zip(wanted, split.results, strict=True)]
        try:
            shapes = solve(op, given, self.operator.infer).shapes
        except ArgumentError:
            return False
        return not differ(_as_tuples(shapes), _as_tuples(wanted))


def with_local_attributes(
    op: Op, args: Sequence[Any], lengths: Iterable[tuple[Split, int]]
) -> list[Any]:
    """The arguments, with attributes that hold a split size set to one part's length of it."""
    local = list(args)
    for split, length in lengths:
        for slot, (arg, place) in enumerate(zip(op.args, split.args, strict=True)):
            if arg.tensor is None and place is not REPLICATED:
                is_list = arg.kind is Kind.INTS
                local[slot] = _resized(tuple(local[slot]), place, length) if is_list else length
    return local


def is_derived(operator: Operator) -> bool:
    """Whether it is the gradient op or the jvp op of another."""
    return bool(_origins(operator))


def inherits_batch(operator: Operator) -> bool:
    """False for a gradient op or a jvp op whose forward op does not keep its cases apart."""
    for forward, _, _ in _origins(operator):
        if is_derived(forward):
            if not inherits_batch(forward):
                return False
        elif not can_split(forward.op, BATCH):
            return False
    return True


def placed_tensors(
    params: Iterable[Param], values: Iterable[Any], places: Iterable[Places]
) -> Iterator[tuple[Param, Any, Place]]:
    """Each tensor that is present among the values, with its argument or result, and its place."""
    for param, value, place in zip(params, values, places, strict=True):
        if param.tensor is None or value is None:
            continue
        members = value if param.kind is Kind.TENSORS else [value]
        member_places = place if isinstance(place, tuple) else [place] * len(members)
        for member, member_place in zip(members, member_places, strict=True):
            if member is not None:
                yield param, member, member_place


def _shapes_or_attribute(arg: Param, value: Any) -> Any:
    if arg.tensor is None or value is None:
        return value
    if arg.kind is Kind.TENSORS:
        return [None if member is None else member.shape for member in value]
    return value.shape


def _resized(value: Any, places: Places, length: int) -> Any:
    """A shape, a `TensorInfo` or a list of either, with `length` along the split axis."""
    if isinstance(places, tuple):
        return tuple(_resized(*pair, length) for pair in zip(value, places, strict=True))
    if not isinstance(places, int):
        return value
    if isinstance(value, TensorInfo):
        return value._replace(shape=_resized(value.shape, places, length), strides=())
    return (*value[:places], length, *value[places + 1 :])


def _as_tuples(shapes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(tuple(shape) if isinstance(shape, list) else shape for shape in shapes)


class _Cut(NamedTuple):
    """A split of a call of which only some slots are known."""

    name: str
    places: dict[int, Places]  # for each known slot


class _Origin(NamedTuple):
    """An op of which another is the gradient op or the jvp op."""

    forward: Operator
    mode: Mode
    wiring: Wiring


def _cuts(operator: Operator, known: _Known) -> list[_Cut]:
    op = operator.op
    if op.effects:
        return []
    origins = _origins(operator)
    names = list(op.split)
    # The gradient of a mean has a leading `...` too, so a gradient op's promises nothing here.
    if not origins and BATCH not in names and not depends_on_batch_rank(op):
        names.insert(0, BATCH)
    cuts = [cut for name in names if can_split(op, name) for cut in _own_cuts(op, name, known)]
    if origins:
        # A call does not say which forward op it serves, so all must agree.
        first, *others = (list(_inherited_cuts(op, origin, known)) for origin in origins)
        for cut in first:
            is_agreed = all(_is_among(cut, other) for other in others)
            if is_agreed and not _is_among(cut, cuts):
                cuts.append(cut)
    return cuts


def _is_among(cut: _Cut, cuts: list[_Cut]) -> bool:
    return any(cut.places == other.places for other in cuts)


@functools.cache
def _origins(operator: Operator) -> list[_Origin]:
    """Without those that are themselves derived from it, so that following them ends."""
    derived_ops = {
        name: [str(declaration.get(mode.value, "")).strip() for mode in Mode]
        for name, declaration in operator.module_declarations.items()
    }
    descendants = [operator.op.name]
    for name in descendants:
        descendants += [other for other in derived_ops.get(name, ()) if other not in descendants]
    origins = []
    for name, derived in derived_ops.items():
        if operator.op.name in derived and name not in descendants:
            forward = operator_of(operator.home.functions[name])
            for gradient in (forward.gradient, forward.tangent):
                if gradient.backward is operator:
                    origins.append(_Origin(forward, gradient.mode, gradient.wiring))
    return origins


def _inherited_cuts(op: Op, origin: _Origin, known: _Known) -> Iterator[_Cut]:
    # For each known slot, the forward op's slot that it stands for, and in what way.
    taken = {
        slot: wire
        for slot, wire in enumerate(origin.wiring.wires)
        if slot in known and wire.source is not Source.NEEDED
    }
    returned = {
        len(op.args) + result: forward_slot
        for forward_slot, result in origin.wiring.gradients.items()
        if len(op.args) + result in known
    }
    forward_known = {forward_slot: known[slot] for slot, forward_slot in returned.items()}
    forward_known |= {wire.slot: known[slot] for slot, wire in taken.items()}
    for name, forward_places in _cuts(origin.forward, forward_known):
        places: dict[int, Places] = dict.fromkeys(known, REPLICATED)
        for slot, wire in taken.items():
            places[slot] = forward_places[wire.slot]
            if wire.source is Source.GRADIENT:  # each term of a sum has the sum's gradient
                places[slot] = _exchanged(places[slot], PARTIAL, REPLICATED)
        for slot, forward_slot in returned.items():
            places[slot] = forward_places[forward_slot]
            if origin.mode is Mode.REVERSE:  # what all parts read has a gradient from each
                places[slot] = _exchanged(places[slot], REPLICATED, PARTIAL)
        # An op that reads a sum's value would need its own part's term, which nobody has kept.
        if not any(_has(places[slot], PARTIAL) for slot in taken):
            yield _Cut(name, places)


def _exchanged(places: Places, old: Unsplit, new: Unsplit) -> Places:
    if isinstance(places, tuple):
        return tuple(new if place is old else place for place in places)
    return new if places is old else places


def _has(places: Places, wanted: Unsplit) -> bool:
    return wanted in places if isinstance(places, tuple) else places is wanted


def _own_cuts(op: Op, name: str, known: _Known) -> Iterator[_Cut]:
    """One for a size, and one for each axis of a run."""
    params = op.args + op.results
    run_lengths = _run_lengths(params, known)
    starts: dict[int, Places] = {}
    for slot, value in known.items():
        param = params[slot]
        if param.tensor is None:
            starts[slot] = 0 if param.name == name else REPLICATED
            continue
        shapes = value if param.kind is Kind.TENSORS else [value]
        members = [_start(name, param, shape, run_lengths) for shape in shapes]
        found = tuple(start for start in members if start is not None)
        if len(found) < len(members):
            return
        starts[slot] = found if param.kind is Kind.TENSORS else found[0]
    is_run = any(item.is_run and item.name == name for param in params for item in param.shape)
    for offset in range(run_lengths.get(name, 0) if is_run else 1):
        yield _Cut(name, {slot: _moved(start, offset) for slot, start in starts.items()})


def _moved(places: Places, offset: int) -> Places:
    if isinstance(places, tuple):
        return tuple(place + offset if isinstance(place, int) else place for place in places)
    return places + offset if isinstance(places, int) else places


def _start(name: str, param: Param, shape: Any, run_lengths: Mapping[str, int]) -> Place | None:
    """The first axis of a size or run in one tensor. None if too little is known to find it."""
    positions = positions_of(name, param)
    if shape is None or not positions:
        return REPLICATED
    lengths = _item_lengths(param, len(shape), run_lengths)
    return None if lengths is None else sum(lengths[: positions[0]])


def _run_lengths(params: Sequence[Param], known: _Known) -> dict[str, int]:
    """How many axes each named run has, as far as the known slots tell."""
    run_lengths = {}
    ranks = []
    for slot, value in known.items():
        param = params[slot]
        if param.kind is Kind.INTS:
            run_lengths[param.name] = len(value)
        elif param.tensor:
            shapes = value if param.kind is Kind.TENSORS else [value]
            ranks += [(param, len(shape)) for shape in shapes if shape is not None]
    while True:
        before = len(run_lengths)
        for param, rank in ranks:
            lengths = _item_lengths(param, rank, run_lengths)
            for item, length in zip(param.shape, lengths or (), strict=False):
                if item.kind is Dim.RUN:
                    run_lengths.setdefault(item.name, length)
        if len(run_lengths) == before:
            return run_lengths


def _item_lengths(param: Param, rank: int, run_lengths: Mapping[str, int]) -> list[int] | None:
    """How many axes each item of a declared shape stands for. None while two runs are open."""
    lengths = [run_lengths.get(item.name) if item.is_run else 1 for item in param.shape]
    spare = rank - sum(length or 0 for length in lengths)
    open_runs = lengths.count(None)
    if open_runs > 1 or spare < 0 or (spare and not open_runs):
        return None
    return [spare if length is None else length for length in lengths]
