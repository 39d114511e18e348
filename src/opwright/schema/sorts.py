"""Checks that an expression uses each value as what it is, so that evaluation need not."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from opwright.schema.expressions import FUNCTIONS
from opwright.schema.model import Expr, Kind
from opwright.schema.source import Mistake


class Sort(Enum):
    INT = "an integer"
    FLOAT = "a float"
    STR = "a string"
    RUN = "a run of sizes"
    FLOATS = "a list of floats"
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
}
_INT, _RUN = (Sort.INT,), (Sort.RUN,)
_NUMBER = (Sort.INT, Sort.FLOAT)
_LIST = (Sort.RUN, Sort.FLOATS)
_AXES = (Sort.INT, Sort.RUN)
TRUTH = (*_NUMBER, *_LIST, Sort.STR)

_Allowed = tuple[Sort, ...]
# The sorts that each operand may have (the last entry repeats), and the result's.
# None stands for the operands' kind of number.
_RULES: dict[str, tuple[tuple[_Allowed, ...], Sort | None]] = {
    **dict.fromkeys(("+", "-", "*", "abs", "min", "max"), ((_NUMBER,), None)),
    **dict.fromkeys(("//", "%", "**", "&", "|", "<<", ">>", "cdiv"), ((_INT,), Sort.INT)),
    **dict.fromkeys(("<", "<=", ">", ">="), ((_NUMBER,), Sort.INT)),
    **dict.fromkeys(("sum", "prod"), ((_LIST,), None)),
    **dict.fromkeys(("stride", "aligned"), (((Sort.TENSOR,), _INT), Sort.INT)),
    "/": ((_NUMBER,), Sort.FLOAT),
    "not": ((TRUTH,), Sort.INT),
    "in": ((_NUMBER, _LIST), Sort.INT),
    "index": ((_LIST, _INT), None),
    "slice": ((_RUN, _INT), Sort.RUN),
    "list": ((_AXES,), Sort.RUN),
    "len": (((*_LIST, Sort.TENSORS),), Sort.INT),
    "broadcast": ((_RUN,), Sort.RUN),
    "drop": ((_RUN, _AXES), Sort.RUN),
    "replace": ((_RUN, _AXES, _INT), Sort.RUN),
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
    tests = {"not": 1, "if": 1}.get(op, len(expr.args) if as_test and op in ("and", "or") else 0)
    sorts = [sort_of(arg, scope, as_test=i < tests) for i, arg in enumerate(expr.args)]
    if op in ("and", "or", "if", "==", "!="):
        _expect(expr, sorts, (TRUTH,))
        rest = sorts[tests:]
        common = _common(op, rest) if rest else Sort.INT
        return Sort.INT if op in ("==", "!=") else common
    if op == "+" and sorts == [Sort.RUN, Sort.RUN]:
        return Sort.RUN
    allowed, result = _RULES["sum" if op in ("min", "max") and len(sorts) == 1 else op]
    _expect(expr, sorts, allowed)
    return result or (Sort.FLOAT if {Sort.FLOAT, Sort.FLOATS} & set(sorts) else Sort.INT)


def _common(op: str, sorts: list[Sort]) -> Sort:
    if set(sorts) == set(_NUMBER):
        return Sort.FLOAT
    if len(set(sorts)) > 1:
        mixed = " and ".join(sort.value for sort in dict.fromkeys(sorts))
        raise Mistake(f"mixes {mixed} in '{op}'. Make both sides the same kind of value.")
    return sorts[0]


def _expect(expr: Expr, sorts: list[Sort], allowed: tuple[_Allowed, ...]) -> None:
    for index, (arg, sort) in enumerate(zip(expr.args, sorts, strict=True)):
        wanted = allowed[min(index, len(allowed) - 1)]
        if sort in wanted:
            continue
        given = f"'{arg.value}', {sort.value}," if arg.op == "name" else sort.value
        if sort is Sort.TENSOR:
            hint = "Name its sizes in its shape, and use those names."
        elif expr.op in FUNCTIONS:
            hint = f"Write {FUNCTIONS[expr.op][0]}."
        elif sort is Sort.RUN:
            hint = "Take one size with run[i], or use len(run) or prod(run)."
        else:
            hint = "Use a value of that kind."
        needs = " or ".join(s.value for s in wanted)
        raise Mistake(f"gives {given} to '{expr.op}', which needs {needs}. {hint}")
