"""The shapes in a derived op's declaration, which lacks some of its parent's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opwright.schema.model import Dim, Item, Kind, Op, Param
from opwright.util.text import unused_name


class Piece(NamedTuple):
    """Some sizes of a tensor, as a slice whose `end` is 0 where Python's is left out."""

    tensor: Param
    begin: int
    end: int


class Shapes:
    """Each shape of an op, in names that the `taken` tensors and the attributes can fix.

    A size keeps its text where it can, since sharding and vmap read that. A wildcard gets a name,
    so that a gradient can have the same size.
    """

    def __init__(self, op: Op, taken: Sequence[Param]) -> None:
        params = op.args + op.results
        self._present = [p for p in taken if p.kind is Kind.TENSOR and not p.may_be_absent]
        self._fixed = {arg.name for arg in op.args if not arg.tensor and arg.reaches_kernel}
        for param in self._present:
            if sum(item.is_run for item in param.shape) <= 1:
                self._fixed |= {item.name for item in param.shape if item.expr is None}
        self._names = {param.name for param in params} | {alias for alias, _ in op.aliases}
        self._names |= {name for param in params for item in param.shape for name in item.names()}
        self._renamed: dict[str, Item] = {}
        self._items = {param: self._rewritten(param) for param in params if param.tensor}

    def text(self, param: Param) -> str:
        return ", ".join(item.text for item in self._items[param])

    def pieces(self, param: Param) -> list[Piece] | None:
        """Where each of its sizes is among the taken tensors, if each is."""
        found = [self._find(item) for item in self._items[param]]
        return None if None in found else [piece for piece in found if piece]

    def _find(self, wanted: Item) -> Piece | None:
        for param in self._present:
            items = self._items[param]
            runs = [place for place, item in enumerate(items) if item.is_run]
            if wanted not in items or len(runs) > 1:
                continue
            place = items.index(wanted)
            from_end = place - len(items)
            begin = from_end if runs and runs[0] < place else place
            return Piece(param, begin, from_end + 1 if runs and runs[0] <= place else place + 1)
        return None

    def _rewritten(self, param: Param) -> list[Item]:
        if param.kind is Kind.TENSORS:
            return [Item(Dim.ANY_RUN, "*_")]
        items = []
        for place, item in enumerate(param.shape):
            if item.is_wildcard:
                items.append(self._named(f"{param.name} {place}", item.is_run))
            elif item.expr and not self._fixed.issuperset(item.names()):
                items.append(self._named(item.text, item.is_run))
            else:
                items.append(item)
        open_runs = [i for i in items if i.is_run and not self._fixed.issuperset(i.names())]
        if len(open_runs) > 1:
            return [self._named(f"[{', '.join(item.text for item in items)}]", is_run=True)]
        return items

    def _named(self, meaning: str, is_run: bool) -> Item:
        if meaning not in self._renamed:
            name = unused_name(f"size{len(self._renamed)}", self._names)
            item = Item(Dim.RUN, f"*{name}", name) if is_run else Item(Dim.SIZE, name, name)
            self._renamed[meaning] = item
        return self._renamed[meaning]
