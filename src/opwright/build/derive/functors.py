"""A derived program as a C++ functor, which every back end compiles as it does a user's."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from opwright.backends.portable.opcodes import INDEX, PER_ROW
from opwright.build.derive.programs import Expressions, Node, Operand, Program
from opwright.schema.dtypes import DTYPES, NARROW

# As IsCostly in opcodes.h.
_COSTLY = {"pow", "random", "exp", "log", "tanh", "erf", "sin", "cos", "expm1", "log1p", "sigmoid"}
_COSTLY |= {"exp2", "log2"}
_WORTH_KEEPING = 8  # operations for each element: a kept row takes a pass, a store and loads


class _Cxx(Expressions):
    namespace = "ow::"

    def conversion(self, dtype: str, operand: str) -> str:
        return f"As<{DTYPES[dtype].cxx}, B>({operand})"

    def rounding(self, dtype: str, operand: str) -> str:
        return f"ow::cast<{DTYPES[dtype].cxx}>({operand})"

    def constant(self, node: Node) -> str:
        return self.conversion(node.type, repr(self.program.literal(node)))

    def statements(self, roots: list[int]) -> list[str]:
        return [f"const auto {name} = {text};" for name, text in self.definitions(roots)]


def functor_members(program: Program) -> str:
    """The body of its struct. Programs that differ only in their operands' dtypes share one."""
    attributes = {
        number: node
        for number, node in enumerate(program.nodes)
        if node.code == "constant" and program.literal(node) is None
    }
    loads = {node.number: n for n, node in enumerate(program.nodes) if node.code == "load"}
    inputs = [loads[operand] for operand in sorted(loads)]
    cxx = _Cxx(program, {number: f"v{number}" for number in [*inputs, *attributes]})
    formulas: list[str] = []
    body = ["using B [[maybe_unused]] = typename Number::Backend;"]
    for number, node in attributes.items():
        body.append(f"const auto v{number} = {cxx.conversion(node.type, f'c{node.number}')};")
    if program.kind == "rows":
        body += _rows(cxx, formulas)
    else:
        body += cxx.statements(program.stored)
        body.append(f"return ow::results({', '.join(map(cxx.of, program.stored))});")
    call = _template("Number", "OW_FN auto operator()", ["Number"], inputs, " const", body)
    return "\n".join([*_constants(list(attributes.values())), *formulas, call])


def _constants(attributes: list[Node]) -> Iterator[str]:
    for node in attributes:
        yield f"{DTYPES[node.type].cxx} c{node.number};"
    yield "void Set([[maybe_unused]] const OwConstant* constants) {"
    for node in attributes:
        field = "real" if DTYPES[node.type].kind == "float" else "integer"
        yield f"  c{node.number} = {DTYPES[node.type].cxx}(constants[{node.number}].{field});"
    yield "}"


def _template(
    first: str, head: str, leading: list[str], values: list[int], tail: str, body: list[str]
) -> str:
    types = ", ".join(f"class {name}" for name in [first, *(f"V{value}" for value in values)])
    parameters = ", ".join([*leading, *(f"const V{value}& v{value}" for value in values)])
    lines = textwrap.indent("\n".join(body), "  ")
    return f"template <{types}>\n{head}({parameters}){tail} {{\n{lines}\n}}"


def _rows(cxx: _Cxx, formulas: list[str]) -> Iterator[str]:
    """Each value of the whole row gets a statement. Each row that is read gets a formula."""
    program = cxx.program
    kept = _kept_rows(program)

    def row(root: int) -> str:
        if root in cxx.names:
            return cxx.names[root]
        leaves = [number for number in program.cone([root], cxx.names) if number in cxx.names]
        inner = _Cxx(program, {leaf: f"v{leaf}" for leaf in leaves})
        body = [*inner.statements([root]), f"return {inner.of(root)};"]
        function = _template("B", "static OW_FN auto Of", [], leaves, "", body)
        name = f"Formula{len(formulas)}"
        formulas.append(f"struct {name} {{\n{textwrap.indent(function, '  ')}\n}};")
        element = DTYPES[program.nodes[root].type].cxx
        return f"Row<{element}, {name}>({', '.join(cxx.names[leaf] for leaf in leaves)})"

    def define(number: int, expression: str) -> str:
        return "const auto {} = {};".format(*cxx.define(number, expression))

    for group in _in_order(program):
        if len(group) > 1:
            rows = ", ".join(row(program.nodes[number].operands[0]) for number in group)
            yield f"auto sums{group[0]} = Sums({rows});"
            for place, number in enumerate(group):
                yield define(number, f"Get<{place}>(sums{group[0]})")
            continue
        (number,) = group
        node = program.nodes[number]
        if number in kept:
            yield define(number, f"ow::keep({row(number)})")
        elif node.is_reduction:
            (operand,) = node.operands
            yield define(number, _Cxx(program, {operand: row(operand)}).of(number))
        elif not node.varies and node.operands:
            yield define(number, cxx.of(number))
    results = [row(node) if program.nodes[node].varies else cxx.of(node) for node in program.stored]
    yield f"return ow::results({', '.join(results)});"


def _in_order(program: Program) -> list[list[int]]:
    """The nodes, each as late as it can come. Sums that one pass can take are in one group."""
    nodes = program.nodes
    passes_after = [0] * len(nodes)
    for number, node in reversed(list(enumerate(nodes))):
        for operand in node.operands:
            own = passes_after[number] + node.is_reduction
            passes_after[operand] = max(passes_after[operand], own)
    groups = []
    for passes in sorted(set(passes_after), reverse=True):
        numbers = [number for number in range(len(nodes)) if passes_after[number] == passes]
        # The reductions come first, since the other nodes may read them.
        for dtype in ("float32", "float64"):
            sums = [n for n in numbers if (nodes[n].code, nodes[n].type) == ("row_sum", dtype)]
            groups += [sums] if sums else []
            numbers = [number for number in numbers if number not in sums]
        groups += [[number] for number in numbers if nodes[number].is_reduction]
        groups += [[number] for number in numbers if not nodes[number].is_reduction]
    return groups


def _kept_rows(program: Program) -> set[int]:
    """A row is computed again in each pass over it, unless storing it is cheaper."""
    nodes = program.nodes
    reductions = [group for group in _in_order(program) if nodes[group[0]].is_reduction]
    passes = [[nodes[number].operands[0] for number in group] for group in reductions]
    passes.append([number for number in program.stored if nodes[number].varies])
    uniform = {number for number, node in enumerate(nodes) if not node.varies}

    def cost(node: Node) -> int:
        if node.code == "load":
            return program.operands[node.number].dtype in NARROW
        return 12 if node.code in _COSTLY else 4 if node.code in ("divide", "sqrt", "rsqrt") else 1

    kept: set[int] = set()
    while True:
        leaves = uniform | kept
        cones = [set(program.cone(roots, leaves)) for roots in passes + [[row] for row in kept]]
        savings = {}
        for number in set(range(len(nodes))) - leaves:
            own = set(program.cone([number], leaves)) - leaves
            uses = sum(number in cone for cone in cones)
            savings[number] = (uses - 1) * sum(cost(nodes[inner]) for inner in own)
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] < _WORTH_KEEPING:
            return kept
        kept.add(best)


def _input(operand: Operand) -> str:
    if operand.role == INDEX:
        return "Index"
    return f"{'PerRow' if operand.role == PER_ROW else 'Tensor'}<{DTYPES[operand.dtype].cxx}>"


def launcher(program: Program, functor: str) -> str:
    """The function that runs it, given its functor's name."""
    outputs = program.operands[: program.output_count]
    written = ", ".join(f"ow::Out<{DTYPES[operand.dtype].cxx}>" for operand in outputs)
    inputs = map(_input, program.operands[program.output_count :])
    arguments = [f"OW_{program.kind.upper()}", functor, f"ow::detail::Tuple<{written}>", *inputs]
    return f"&Launch<{', '.join(arguments)}>"
