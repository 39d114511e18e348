"""The steps of a derived gradient, as `opwright where` shows them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opwright.build.derive.programs import Expressions, Operand, Program


class _Names:
    """A temporary is `t0`, and the part of `x` that starts at its element 5 is `x@5`."""

    def __init__(self, buffer_names: Mapping[int, str]) -> None:
        self._given = buffer_names
        self._temporaries: dict[int, str] = {}

    def of(self, operand: Operand) -> str:
        if operand.buffer < 0:
            return "index"
        name = self._given.get(operand.buffer) or self._temporaries.setdefault(
            operand.buffer, f"t{len(self._temporaries)}"
        )
        return name if operand.offset < 0 else f"{name}@{operand.offset}"


def describe(programs: Sequence[Program], buffer_names: Mapping[int, str]) -> Iterator[str]:
    names = _Names(buffer_names)
    for program in programs:
        yield from _lines(program, list(map(names.of, program.operands)))


def _lines(program: Program, shown: list[str]) -> Iterator[str]:
    outputs = shown[: program.output_count]
    if not program.stored:
        yield f"{program.kind}: {', '.join(outputs)} from {', '.join(shown[len(outputs) :])}"
        return
    yield f"{program.kind}:"
    loads = {n: shown[node.number] for n, node in enumerate(program.nodes) if node.code == "load"}
    expressions = Expressions(program, loads)
    yield from (f"  {name} = {text}" for name, text in expressions.definitions(program.stored))
    for output, node in zip(outputs, program.stored, strict=True):
        yield f"  {output} = {expressions.of(node)}"
