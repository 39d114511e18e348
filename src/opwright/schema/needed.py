"""`if needed`, which makes a result of a gradient op only when something asks for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from opwright.schema.model import NEEDED, Expr, Kind, Op, Param

ALL_NEEDED = -1
_LAST_BIT = 63  # the sign, which all later results share


def needed_mask(results: Iterable[int]) -> int:
    """The value of `needed` that asks for the results with these numbers."""
    bits = {min(number, _LAST_BIT) for number in results}
    return sum(-(1 << bit) if bit == _LAST_BIT else 1 << bit for bit in bits)


def with_needed_mask(op: Op) -> Op:
    """If a result's condition reads `needed`, the op gets a last attribute of that name.

    An argument or a size that is called `needed` keeps its meaning.
    """
    taken = {arg.name for arg in op.args} | {alias for alias, _ in op.aliases}
    taken |= op.argument_sizes
    conditions = [result.condition for result in op.results if result.condition]
    if NEEDED in taken or not any(NEEDED in condition.expr.names() for condition in conditions):
        return op
    mask = Param(
        NEEDED,
        f"int = {ALL_NEEDED}",
        op.at,
        Kind.INT,
        has_default=True,
        default=ALL_NEEDED,
        is_needed_mask=True,
    )
    results = tuple(_reading_its_bit(result, number) for number, result in enumerate(op.results))
    return dataclasses.replace(op, args=(*op.args, mask), results=results)


def _reading_its_bit(result: Param, number: int) -> Param:
    def rewritten(expr: Expr) -> Expr:
        if expr.op == "name" and expr.value == NEEDED:
            bit = Expr("&", (expr, Expr("const", value=needed_mask([number]))))
            return Expr("!=", (bit, Expr("const", value=0)))
        return expr._replace(args=tuple(map(rewritten, expr.args)))

    if result.condition is None:
        return result
    condition = result.condition._replace(expr=rewritten(result.condition.expr))
    return dataclasses.replace(result, condition=condition)
