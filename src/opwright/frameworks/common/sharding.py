"""The ways in which a call may be split into calls on parts of its tensors, in every framework.

An op is split along its leading `...` and the sizes in its `split`. A gradient op or a jvp op is
split as its forward op is. Different splits of one call combine freely, as on a mesh's axes.

A slot is a position among an op's arguments, followed by its results.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from opwright.errors import ArgumentError
from opwright.frameworks.common.gradient import Gradient, gradients_served_by
from opwright.frameworks.common.operator import Operator, described, map_tensors
from opwright.schema.evaluate import TensorInfo, differ
from opwright.schema.model import Dim, Kind, Op, Param
from opwright.schema.samples import info_of
from opwright.schema.solver import solve
from opwright.schema.split import BATCH, can_split, depends_on_batch_rank, positions_of
from opwright.schema.wiring import Mode, Source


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
        known = _known(op, self._given, self.solution.shapes)
        splits = []
        for name, places in _cuts(self.operator, known):
            every = [places.get(slot, REPLICATED) for slot in range(len(op.args + op.results))]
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

        A `require` of its own or of its forward op may rule out some, such as an odd one.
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
        if differ(_as_tuples(shapes), _as_tuples(wanted)):
            return False
        return _suits_forward_ops(self.operator, _known(op, given, shapes))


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


def _known(op: Op, given: Mapping[str, Any], result_shapes: Sequence[Any]) -> _Known:
    values = [*map(_shapes_or_attribute, op.args, given.values()), *result_shapes]
    return {slot: value for slot, value in enumerate(values) if value is not None}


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


def _cuts(operator: Operator, known: _Known) -> list[_Cut]:
    op = operator.op
    if op.effects:
        return []
    served = gradients_served_by(operator)
    names = list(op.split)
    # The gradient of a mean has a leading `...` too, so a gradient op's promises nothing here.
    if not served and BATCH not in names and not depends_on_batch_rank(op):
        names.insert(0, BATCH)
    cuts = [cut for name in names if can_split(op, name) for cut in _own_cuts(op, name, known)]
    if served:
        # A call does not say which forward op it serves, so all must agree.
        first, *others = (list(_inherited_cuts(gradient, known)) for gradient in served)
        for cut in first:
            is_agreed = all(_is_among(cut, other) for other in others)
            if is_agreed and not _is_among(cut, cuts):
                cuts.append(cut)
    return cuts


def _is_among(cut: _Cut, cuts: list[_Cut]) -> bool:
    return any(cut.places == other.places for other in cuts)


class _Counterparts:
    """The forward op's slots that the known slots of a gradient op or a jvp op stand for."""

    def __init__(self, gradient: Gradient, known: _Known) -> None:
        wires = gradient.wiring.wires
        self.of_args = {
            slot: wire
            for slot, wire in enumerate(wires)
            if slot in known and wire.source is not Source.NEEDED
        }
        self.of_results = {
            len(wires) + result: forward_slot
            for forward_slot, result in gradient.wiring.gradients.items()
            if len(wires) + result in known
        }
        self.known = {forward_slot: known[slot] for slot, forward_slot in self.of_results.items()}
        self.known |= {wire.slot: known[slot] for slot, wire in self.of_args.items()}


def _suits_forward_ops(operator: Operator, known: _Known) -> bool:
    """A gradient op need not repeat its forward op's conditions, and may still rely on them."""
    for gradient in gradients_served_by(operator):
        forward_known = _Counterparts(gradient, known).known
        if _breaks_a_condition(gradient.op, forward_known):
            return False
        if not _suits_forward_ops(gradient.forward, forward_known):
            return False
    return True


def _breaks_a_condition(op: Op, known: _Known) -> bool:
    """It solves an op whose arguments are the known slots. Any dtypes will do for that."""
    if not op.require:
        return False
    params = op.args + op.results
    slots = [slot for slot in known if params[slot].kind is not Kind.DTYPE]
    partial = dataclasses.replace(op, args=tuple(params[slot] for slot in slots), results=())

    def info(param: Param, shape: Any) -> TensorInfo:
        assert param.tensor
        return info_of(param.tensor, op.types(0), ())._replace(shape=tuple(shape))

    values = map_tensors(info, partial.args, [known[slot] for slot in slots])
    try:
        solve(partial, described(partial, values, lambda tensor: tensor))
    except ArgumentError:
        return True
    return False


def _inherited_cuts(gradient: Gradient, known: _Known) -> Iterator[_Cut]:
    counterparts = _Counterparts(gradient, known)
    for name, forward_places in _cuts(gradient.forward, counterparts.known):
        places: dict[int, Places] = dict.fromkeys(known, REPLICATED)
        for slot, wire in counterparts.of_args.items():
            places[slot] = forward_places[wire.slot]
            if wire.source is Source.GRADIENT:  # each term of a sum has the sum's gradient
                places[slot] = _exchanged(places[slot], PARTIAL, REPLICATED)
        for slot, forward_slot in counterparts.of_results.items():
            places[slot] = forward_places[forward_slot]
            if gradient.mode is Mode.REVERSE:  # what all parts read has a gradient from each
                places[slot] = _exchanged(places[slot], REPLICATED, PARTIAL)
        # An op that reads a sum's value would need its own part's term, which nobody has kept.
        if not any(_has(places[slot], PARTIAL) for slot in counterparts.of_args):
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
