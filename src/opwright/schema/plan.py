"""Lowers a declaration to what the call core reads.

include/opwright/detail/call/plan.h has the same structs, with the same fields in the same order,
and says what each field means. The call module reads them from these objects. An exported module
has them written into its source.
"""

from __future__ import annotations

from typing import NamedTuple

from opwright.schema import model
from opwright.schema.dtypes import INDEX
from opwright.schema.expressions import linear_names
from opwright.schema.model import Dim, Kind

_KINDS = list(Kind)


class Expression(NamedTuple):
    operation: str
    value: int | float | str  # a constant, or the slot of a name
    operands: tuple[Expression, ...]


class Item(NamedTuple):
    dim: Dim
    slot: int
    expression: Expression | None
    linear_in: tuple[int, ...]


class Param(NamedTuple):
    name: str
    text: str
    kind: int
    dtype: int
    variable: int
    index_dtype: int
    index_variable: int
    follows: int
    optional: bool
    optional_items: bool
    compute: bool
    mut: bool
    strided: bool
    host: bool
    dynamic: bool
    csr: bool
    shape: tuple[Item, ...]
    condition: Expression | None


class Requirement(NamedTuple):
    text: str
    test: Expression


class Plan(NamedTuple):
    name: str
    args: tuple[Param, ...]
    results: tuple[Param, ...]
    require: tuple[Requirement, ...]
    combinations: tuple[int, ...]
    variable_count: int
    combination_count: int
    slot_count: int
    infer: bool
    writes: bool


def lower(op: model.Op) -> Plan:
    lowering = _Lowering(op)
    return Plan(
        name=op.name,
        args=tuple(map(lowering.param, op.args)),
        results=tuple(map(lowering.param, op.results)),
        require=tuple(
            Requirement(condition.text, lowering.expression(condition.expr))
            for condition in op.require
        ),
        combinations=tuple(INDEX[dtype] for dtypes in op.combinations for dtype in dtypes),
        variable_count=len(op.variables),
        combination_count=len(op.combinations),
        slot_count=lowering.slot_count,
        infer=op.infer is not None,
        writes=op.writes,
    )


def _slot_name(item: model.Item) -> str:
    return f"?{item.name}" if item.kind is Dim.DYNAMIC else item.name


def _size_names(op: model.Op) -> list[str]:
    """The names that need a slot of their own, each once."""
    names = [name for arg in op.args for item in arg.shape for name in item.names()]
    for result in op.results:
        names += [_slot_name(item) for item in result.shape if item.kind is Dim.DYNAMIC]
    arguments = {arg.name for arg in op.args}
    return [name for name in dict.fromkeys(names) if name not in arguments]


class _Lowering:
    def __init__(self, op: model.Op) -> None:
        self.op = op
        params = op.args + op.results
        names = [param.name for param in params] + _size_names(op)
        self.first_size_slot = len(params)
        self.slot_count = len(names)
        # A size may share a number result's name. In expressions that name then means the size.
        self.slots = {name: slot for slot, name in enumerate(names)}

    def expression(self, expr: model.Expr) -> Expression:
        value = self.slots[str(expr.value)] if expr.op in ("name", "is_none") else expr.value
        return Expression(expr.op, value, tuple(map(self.expression, expr.args)))

    def item(self, item: model.Item) -> Item:
        solvable = linear_names(item.expr) if item.expr and item.kind is Dim.EXPR else []
        solvable_slots = [self.slots[name] for name in solvable]
        return Item(
            dim=item.kind,
            slot=self.slots.get(_slot_name(item), -1),
            expression=self.expression(item.expr) if item.expr else None,
            linear_in=tuple(slot for slot in solvable_slots if slot >= self.first_size_slot),
        )

    def variable(self, name: str) -> int:
        return self.op.variables.index(name) if name in self.op.variables else -1

    def param(self, param: model.Param) -> Param:
        tensor = param.tensor or model.TensorType(element=param.variable, shape=())
        return Param(
            name=param.name,
            text=param.text,
            kind=_KINDS.index(param.kind),
            dtype=INDEX.get(tensor.element, -1),
            variable=self.variable(tensor.element),
            index_dtype=INDEX.get(tensor.index, -1),
            index_variable=self.variable(tensor.index),
            follows=self.variable(param.follows),
            optional=param.optional,
            optional_items=param.optional_items,
            compute=tensor.compute,
            mut=tensor.mut,
            strided=tensor.strided,
            host=tensor.host,
            dynamic=tensor.dynamic,
            csr=tensor.csr,
            shape=tuple(map(self.item, tensor.shape)),
            condition=self.expression(param.condition.expr) if param.condition else None,
        )
