"""A derived program, and its instructions as the expressions of a functor."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwright.backends.portable.opcodes import CODES, KINDS, PER_ROW, TYPES
from opwright.schema.dtypes import DTYPES

_SIGNS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "modulo": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "equal": "==",
    "less": "<",
    "less_equal": "<=",
    "not": "~",
    "negate": "-",
}
_OPERAND_COUNTS = {"load": 0, "constant": 0, "where": 3, "fma": 3}
_BINDING = {"add": 1, "subtract": 1, "multiply": 2, "divide": 2}
_FUNCTIONS = {"row_argmax": "argmax", "row_argmin": "argmin"}
_FUNCTIONS |= {"row_sum": "sum", "row_max": "amax", "row_min": "amin", "random": "random_bits"}
_BINARY = {*_SIGNS, "minimum", "maximum", "pow", "floor_divide", "random"} - {"not", "negate"}


class Operand(NamedTuple):
    dtype: str
    role: int
    buffer: int
    offset: int  # of a view that is only a part of its buffer, and otherwise -1


class Node(NamedTuple):
    code: str
    type: str  # a dtype
    operands: tuple[int, ...]  # earlier nodes
    number: int  # of the operand that it loads, or of its constant
    varies: bool  # along a row

    @property
    def is_reduction(self) -> bool:
        return self.code.startswith("row_")


@dataclass(frozen=True)
class Program:
    digest: int
    kind: str
    operands: list[Operand]
    output_count: int
    nodes: list[Node]
    stored: list[int]  # the node for each output
    literals: list[int | None]  # each constant's bits as a double, if no call changes it
    lengths: list[bool]  # whether each constant is the length of a row

    def cone(self, roots: Iterable[int], leaves: Iterable[int] = ()) -> list[int]:
        """The nodes that `roots` are computed from, in order. It does not look past `leaves`."""
        inside = set(roots)
        stops = set(leaves)
        for number in reversed(range(len(self.nodes))):
            if number in inside and number not in stops:
                inside.update(self.nodes[number].operands)
        return sorted(inside)

    def literal(self, node: Node) -> float | None:
        bits = self.literals[node.number] if node.code == "constant" else None
        return None if bits is None else struct.unpack("d", struct.pack("q", bits))[0]


def read_program(written: Mapping[str, Any]) -> Program:
    """From the JSON that tracer.cc writes."""
    names = list(DTYPES)
    operands = [Operand(names[dtype], *rest) for dtype, *rest in written["operands"]]
    nodes: list[Node] = []
    stored = []
    for code_number, type_number, a, b, c in written["instructions"]:
        code = CODES[code_number]
        if code == "store":  # these come last
            stored.append(b)
            continue
        count = _OPERAND_COUNTS.get(code, 2 if code in _BINARY else 1)
        reads = (a, b, c)[:count]
        if code == "load":
            varies = operands[a].role != PER_ROW
        else:
            varies = not code.startswith("row_") and any(nodes[read].varies for read in reads)
        nodes.append(Node(code, TYPES[type_number], reads, a, varies))
    return Program(
        written["digest"],
        KINDS[written["kind"]],
        operands,
        written["output_count"],
        nodes,
        stored,
        written["literals"],
        list(map(bool, written["lengths"])),
    )


class Expressions:
    """Writes nodes as people read them. A node that has a name stands as that."""

    namespace = ""

    def __init__(self, program: Program, names: Mapping[int, str]) -> None:
        self.program = program
        self.names = dict(names)

    def conversion(self, dtype: str, operand: str) -> str:
        return f"{dtype}({operand})"

    def rounding(self, dtype: str, operand: str) -> str:
        return self.conversion(dtype, operand)

    def constant(self, node: Node) -> str:
        if self.program.lengths[node.number]:
            return "length"
        literal = self.program.literal(node)
        return f"c{node.number}" if literal is None else f"{literal:g}"

    def of(self, number: int) -> str:
        if number in self.names:
            return self.names[number]
        node = self.program.nodes[number]
        if node.code == "constant":
            return self.constant(node)
        if sign := _SIGNS.get(node.code):
            *left, right = node.operands
            written = [f"{self._operand(operand, node, is_left=True)} " for operand in left]
            space = " " if left else ""
            return f"{''.join(written)}{sign}{space}{self._operand(right, node, is_left=False)}"
        inside = ", ".join(map(self.of, node.operands))
        if node.code == "cast":
            return self.conversion(node.type, inside)
        if node.code == "bit_cast":
            return f"{self.namespace}bit_cast<{DTYPES[node.type].cxx}>({inside})"
        if node.code.startswith("as_"):
            return self.rounding(node.code.removeprefix("as_"), inside)
        return f"{self.namespace}{_FUNCTIONS.get(node.code, node.code)}({inside})"

    def _operand(self, number: int, user: Node, is_left: bool) -> str:
        """In brackets, unless it is plain or school arithmetic says that it goes first."""
        text = self.of(number)
        code = self.program.nodes[number].code
        if number in self.names or code not in _SIGNS:
            return text
        if code in _BINDING and user.code in _BINDING:
            margin = _BINDING[code] - _BINDING[user.code]
            if margin > 0 or (margin == 0 and is_left):
                return text
        return f"({text})"

    def definitions(self, roots: list[int]) -> Iterator[tuple[str, str]]:
        """Names each node that `roots` use more than once, and gives that with its expression."""
        cone = [node for node in self.program.cone(roots, self.names) if node not in self.names]
        uses = [*roots, *(used for node in cone for used in self.program.nodes[node].operands)]
        for number in cone:
            if uses.count(number) > 1 and self.program.nodes[number].code != "constant":
                yield self.define(number, self.of(number))

    def define(self, number: int, expression: str) -> tuple[str, str]:
        self.names[number] = f"v{number}"
        return self.names[number], expression
