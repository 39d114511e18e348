"""Checks that an `if needed` result does not depend on which others are asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opwright.schema.model import Op
from opwright.schema.needed import needed_mask
from opwright.testing.compare import first_difference
from opwright.testing.outcome import Failed


def check_needed(
    op: Op, args: Sequence[Any], values: Sequence[Any], run: Callable[[Sequence[Any]], list[Any]]
) -> None:
    """`values` are the call's `mut` arguments and results, as `run` gives them."""
    if op.effects or not any(arg.is_needed_mask for arg in op.args):
        return
    results = values[len(values) - len(op.results) :]
    present = [number for number, result in enumerate(results) if result is not None]
    if len(present) < 2:
        return
    for number in present:
        asked = [
            needed_mask([number]) if arg.is_needed_mask else value
            for arg, value in zip(op.args, args, strict=True)
        ]
        context = f"when only {op.results[number].name} is needed"
        try:
            got = run(asked)
        except Failed as failure:
            raise Failed(failure.kind, f"{context}: {failure.detail}") from None
        want = [None if made is None else value for made, value in zip(got, values, strict=True)]
        if difference := first_difference(op, got, want, "the call that needs all"):
            raise Failed(
                "wrong when needed alone",
                f"{context}, {difference}. A result must not rely on another being made",
            )
