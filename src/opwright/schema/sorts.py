"""Checks that an expression uses each value as what it is, so that evaluation need not."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from opwright.schema.expressions import FUNCTIONS
from opwright.schema.model import Expr, Kind
from opwright.schema.source import Mistake


class Sort(Enum):
    INT = "an integer"
    FLOAT = "a float"
    STR = "a string"
    RUN = "a run of sizes"
    FLOATS = "a list of floats"
    STRS = "a list of strings"
    TENSOR = "a tensor"
    TENSORS = "a list of tensors"
    DTYPE = "a dtype"


SORT_OF_KIND = {
    Kind.TENSOR: Sort.TENSOR,
    Kind.TENSORS: Sort.TENSORS,
    Kind.INT: Sort.INT,
    Kind.BOOL: Sort.INT,
    Kind.FLOAT: Sort.FLOAT,
    Kind.STR: Sort.STR,
    Kind.INTS: Sort.RUN,
    Kind.FLOATS: Sort.FLOATS,
    Kind.DTYPE: Sort.DTYPE,
    Kind.BOOLS: Sort.RUN,
    Kind.STRS: Sort.STRS,
}
_INT = (Sort.INT,)
_RUN = (Sort.RUN,)
_NUMBER = (Sort.INT, Sort.FLOAT)
_LIST = (Sort.RUN, Sort.FLOATS)
_AXES = (Sort.INT, Sort.RUN)
TRUTH = (*_NUMBER, *_LIST, Sort.STR)


class _Rule(NamedTuple):
    operands: list[tuple[Sort, ...]]  # the sorts that each may have. The last entry repeats
    result: Sort | None  # None for the operands' kind of number


_REDUCTION = _Rule([_LIST], None)
_RULES = {
    **dict.fromkeys(("+", "-", "*", "abs", "min", "max"), _Rule([_NUMBER], None)),
    **dict.fromkeys(("//", "%", "**", "&", "|", "<<", ">>", "cdiv"), _Rule([_INT], Sort.INT)),
    **dict.fromkeys(("<", "<=", ">", ">="), _Rule([_NUMBER], Sort.INT)),
    **dict.fromkeys(("sum", "prod"), _REDUCTION),
    **dict.fromkeys(("stride", "aligned"), _Rule([(Sort.TENSOR,), _INT], Sort.INT)),
    "/": _Rule([_NUMBER], Sort.FLOAT),
    "not": _Rule([TRUTH], Sort.INT),
    "in": _Rule([_NUMBER, _LIST], Sort.INT),
    "index": _Rule([_LIST, _INT], None),
    "slice": _Rule([_RUN, _INT], Sort.RUN),
    "list": _Rule([_AXES], Sort.RUN),
    "len": _Rule([(*_LIST, Sort.STRS, Sort.TENSORS)], Sort.INT),
    "broadcast": _Rule([_RUN], Sort.RUN),
    "drop": _Rule([_RUN, _AXES], Sort.RUN),
    "replace": _Rule([_RUN, _AXES, _INT], Sort.RUN),
}


def sort_of(expr: Expr, scope: Mapping[str, Sort], *, as_test: bool = False) -> Sort:
    """The sort of `expr`, all of whose names are in `scope`.

    With `as_test` only its truth matters, so the sides of `and` and `or` may differ in sort.
    """
    op = expr.op
    if op == "const":
        return {int: Sort.INT, float: Sort.FLOAT, str: Sort.STR}[type(expr.value)]
    if op == "name":
        return scope[str(expr.value)]
    if op in ("is_none", "omitted"):
        return Sort.INT
    tests = _count_tests(expr, as_test)
    sorts = [sort_of(arg, scope, as_test=index < tests) for index, arg in enumerate(expr.args)]
    if op in ("and", "or", "if", "==", "!="):
        _expect(expr, sorts, [TRUTH])
        values = sorts[tests:]
        common = _common(op, values) if values else Sort.INT
        return Sort.INT if op in ("==", "!=") else common
    if op == "+" and sorts == [Sort.RUN, Sort.RUN]:
        return Sort.RUN
    rule = _REDUCTION if op in ("min", "max") and len(sorts) == 1 else _RULES[op]
    _expect(expr, sorts, rule.operands)
    if rule.result:
        return rule.result
    return Sort.FLOAT if Sort.FLOAT in sorts or Sort.FLOATS in sorts else Sort.INT


def _count_tests(expr: Expr, as_test: bool) -> int:
    """How many operands, from the first, matter only for their truth."""
    if expr.op in ("not", "if"):
        return 1
    return len(expr.args) if as_test and expr.op in ("and", "or") else 0


def _common(op: str, sorts: list[Sort]) -> Sort:
    if set(sorts) == set(_NUMBER):
        return Sort.FLOAT
    if len(set(sorts)) > 1:
        mixed = " and ".join(sort.value for sort in dict.fromkeys(sorts))
        raise Mistake(f"mixes {mixed} in '{op}'. Make both sides the same kind of value.")
    return sorts[0]


def _expect(expr: Expr, sorts: list[Sort], allowed: list[tuple[Sort, ...]]) -> None:
    for index, (arg, sort) in enumerate(zip(expr.args, sorts, strict=True)):
        wanted = allowed[min(index, len(allowed) - 1)]
        if sort in wanted:
            continue
        given = f"'{arg.value}', {sort.value}," if arg.op == "name" else sort.value
        if sort is Sort.TENSOR:
            hint = "Name its sizes in its shape, and use those names."
        elif sort is Sort.STRS:
            hint = "Only len() reads one. Check its items in the kernel."
        elif expr.op in FUNCTIONS:
            hint = f"Write {FUNCTIONS[expr.op].usage}."
        elif sort is Sort.RUN:
            hint = "Take one size with run[i], or use len(run) or prod(run)."
        else:
            hint = "Use a value of that kind."
        needs = " or ".join(choice.value for choice in wanted)
        raise Mistake(f"gives {given} to '{expr.op}', which needs {needs}. {hint}")
