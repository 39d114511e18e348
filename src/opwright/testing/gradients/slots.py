"""Finds a call's outputs by their slots, which count the op's arguments and then its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opwright.schema.model import Op


def by_slot(op: Op, outputs: Sequence[Any]) -> dict[int, Any]:
    """`outputs` are the `mut` arguments, and then the results."""
    written = [slot for slot, arg in enumerate(op.args) if arg.mut]
    results = range(len(op.args), len(op.args) + len(op.results))
    return dict(zip([*written, *results], outputs, strict=True))
