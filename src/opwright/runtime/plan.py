"""Lowers a declaration to the numbers and tuples that native/plan.cc reads."""

from __future__ import annotations

import sys
from types import SimpleNamespace

from opwright.schema.dtypes import INDEX
from opwright.schema.expressions import linear_names
from opwright.schema.model import Dim, Expr, Item, Kind, Op, Param
from opwright.schema.signature import signature

_KINDS = list(Kind)


def make_plan(op: Op) -> SimpleNamespace:
    params = op.args + op.results
    slots = {arg.name: index for index, arg in enumerate(op.args)}
    # A size may share a number result's name. In expressions that name then means the size.
    sizes = [name for param in op.args for item in param.shape for name in item.names()]
    sizes += [
        f"?{item.name}"
        for result in op.results
        for item in result.shape
        if item.kind is Dim.DYNAMIC
    ]
    named = list(dict.fromkeys(name for name in sizes if name not in slots))
    slots |= {result.name: index for index, result in enumerate(op.results, len(op.args))}
    slots |= {name: index for index, name in enumerate(named, len(params))}

    def expression(expr: Expr) -> tuple[object, ...]:
        value = slots[str(expr.value)] if expr.op in ("name", "is_none") else expr.value
        return expr.op, value, tuple(map(expression, expr.args))

    def item(item: Item) -> SimpleNamespace:
        solvable = linear_names(item.expr) if item.expr and item.kind is Dim.EXPR else []
        return SimpleNamespace(
            dim=item.kind,
            slot=slots.get(f"?{item.name}" if item.kind is Dim.DYNAMIC else item.name, -1),
            expression=item.expr and expression(item.expr),
            linear_in=tuple(slots[name] for name in solvable if slots[name] >= len(params)),
        )

    def param(param: Param) -> SimpleNamespace:
        tensor = param.tensor
        element = tensor.element if tensor else param.variable
        flags = ("compute", "mut", "strided", "host", "dynamic", "csr")
        index = tensor.index if tensor else ""
        return SimpleNamespace(
            name=param.name,
            text=param.text,
            subject=f"{op.name}: '{param.name}'",
            kind=_KINDS.index(param.kind),
            dtype=INDEX.get(element, -1),
            variable=op.variables.index(element) if element in op.variables else -1,
            index_dtype=INDEX.get(index, -1),
            index_variable=op.variables.index(index) if index in op.variables else -1,
            optional=param.optional,
            has_default=param.has_default,
            default=param.default,
            shape=tuple(map(item, param.shape)),
            condition=param.condition and expression(param.condition.expr),
            **{flag: getattr(tensor, flag, False) for flag in flags},
        )

    return SimpleNamespace(
        name=op.name,
        signature=signature(op),
        out_keyword=op.out_keyword,
        keywords=tuple((sys.intern(name), index) for name, index in keywords(op).items()),
        args=tuple(map(param, op.args)),
        results=tuple(map(param, op.results)),
        require=tuple(expression(condition.expr) for condition in op.require),
        combinations=tuple(INDEX[dtype] for dtypes in op.combinations for dtype in dtypes),
        variable_count=len(op.variables),
        combination_count=len(op.combinations),
        slot_count=len(params) + len(named),
        infer=op.infer is not None,
    )


def keywords(op: Op) -> dict[str, int]:
    """Every keyword that the op takes, and its place among the arguments, `out=` and `device=`."""
    names = [*(arg.name for arg in op.args), op.out_keyword, op.device_keyword]
    places = {name: index for index, name in enumerate(names) if name}
    results = {result.name: index for index, result in enumerate(op.results, len(names))}
    return places | {alias: (places | results)[name] for alias, name in op.aliases}
