"""Reads declarations from YAML files. Only the build side imports this."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from opwright.errors import MOST_SHOWN, BuildError, fail_on, suggest
from opwright.schema.declare import declare
from opwright.schema.model import AUTO, Op
from opwright.schema.source import Items, Location, Problems, Table, Text
from opwright.schema.wiring import Mode
from opwright.schema.wiring_checks import wiring_faults
from opwright.util.files import pasting_hint, read_text

_MAX_DEPTH = 8
_MAX_NODES = 500_000  # aliases can make a small file stand for a huge tree


def read_ops(root: Path, files: Iterable[str]) -> dict[str, Op]:
    """The ops in `files`, which are relative to `root`. Raises every mistake at once."""
    problems = Problems()
    unreadable = []
    entries: dict[str, _Entry] = {}
    for file in files:
        try:
            text = read_text(root / file, file)
        except BuildError as error:
            unreadable.append(str(error))
            continue
        for entry in _File(file, text, problems).entries():
            first = entries.setdefault(str(entry.name), entry)
            if first is not entry:
                problems.add(
                    entry.name.at,
                    f"'{entry.name}' is already declared at {first.name.at}. Rename or remove one.",
                )
    ops = {
        name: declare(entry.name, entry.body, entry.name.at, problems)
        for name, entry in entries.items()
    }
    for mode in Mode:
        _check_derivatives(entries, ops, mode, problems)
    fail_on([*unreadable, *problems.lines()])
    return {name: op for name, op in ops.items() if op}


def _check_derivatives(
    entries: dict[str, _Entry], ops: dict[str, Op | None], mode: Mode, problems: Problems
) -> None:
    """An op that is None in `ops` has had its own mistakes reported."""
    undeclared = 0
    for name, entry in entries.items():
        backward = entry.body.get(mode.value) if isinstance(entry.body, dict) else None
        if not isinstance(backward, Text) or not backward:
            continue
        if backward.strip() == AUTO and AUTO not in ops:
            if mode is Mode.FORWARD:
                advice = "Remove 'jvp', and write 'backward: auto', which derives both."
                problems.add(backward.at, f"{name}: 'jvp' cannot be auto by itself. {advice}")
        elif backward.strip() not in ops:
            undeclared += 1
            # Each search goes through all the ops, and later ones would not be shown.
            others = ops.keys() - {name} | {AUTO} if undeclared <= MOST_SHOWN else ()
            advice = "Declare it as an op of its own, or write 'backward: auto' to derive it."
            hint = suggest(backward, others, advice)
            problems.add(
                backward.at,
                f"{name}: '{mode.value}' names '{backward}', which is not declared. {hint}",
            )
        elif (forward := ops[name]) and (gradient := ops[backward.strip()]):
            for at, message in wiring_faults(forward, gradient, mode):
                problems.add(at, message)


class _Entry(NamedTuple):
    name: Text
    body: object


class _TooLarge(Exception):
    pass


def _compose(text: str) -> list[yaml.Node]:
    """libyaml is ten times faster. PyYAML's own parser words its errors better."""
    depth = 0
    with contextlib.suppress(yaml.YAMLError, AttributeError):
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > 2 * _MAX_DEPTH:  # composing would overflow the C stack
                raise _TooLarge
        return list(yaml.compose_all(text, Loader=yaml.CBaseLoader))
    return list(yaml.compose_all(text, Loader=yaml.BaseLoader))


def _fails_inside_brackets(text: str) -> bool:
    """Whether parsing stops within {...} or [...]."""
    is_flow: list[bool] = []  # for each collection that is open
    try:
        for event in yaml.parse(text, Loader=yaml.BaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                is_flow.append(bool(event.flow_style))
            elif isinstance(event, yaml.CollectionEndEvent):
                is_flow.pop()
    except yaml.YAMLError:
        return any(is_flow)
    return False


class _File:
    """Composes one file with `BaseLoader`, which leaves `no`, `8.10` and `1e-5` as typed."""

    def __init__(self, name: str, text: str, problems: Problems) -> None:
        self.name = name
        self.text = text
        self.problems = problems
        self.nodes = 0

    def location(self, mark: Any) -> Location:
        """That of one of PyYAML's marks, or for None, the start of the file."""
        if mark is None:
            return Location(self.name, 1, 1)
        return Location(self.name, mark.line + 1, mark.column + 1)

    def entries(self) -> list[_Entry]:
        try:
            nodes = _compose(self.text)
            documents = [self.convert(node, 0) for node in nodes]
        except yaml.MarkedYAMLError as error:
            self.syntax_error(error)
            return []
        except yaml.reader.ReaderError as error:
            before = self.text[: error.position].split("\n")
            at = Location(self.name, len(before), len(before[-1]) + 1)
            self.problems.add(
                at, f"the control character U+{error.character:04X} is not allowed. Delete it."
            )
            return []
        except (_TooLarge, RecursionError):
            limits = f"{_MAX_DEPTH} levels or {_MAX_NODES} values"
            self.problems.add(
                self.location(None),
                f"the file has more than {limits}. Check its anchors and nesting.",
            )
            return []
        entries = []
        for document in filter(None, documents):
            if isinstance(document, Table):
                entries += [
                    _Entry(name, body) for name, body in document.items() if isinstance(name, Text)
                ]
            else:
                advice = "Start each op with a line 'name:', and indent its keys below it."
                self.problems.add(document.at, f"expected a mapping of op names. {advice}")
        return entries

    def syntax_error(self, error: yaml.MarkedYAMLError) -> None:
        at = self.location(error.problem_mark or error.context_mark)
        # The fault is on that line or the one before.
        numbered = enumerate(self.text.split("\n"), 1)
        near = {number: line for number, line in numbered if number in (at.line - 1, at.line)}
        unspaced = [number for number, line in near.items() if re.match(r"\s*\w+:\S", line)]
        if pasted := pasting_hint(list(near.values())):
            hint = pasted
        elif re.fullmatch(r"\s*\*\s*[:,]?\s*(#.*)?", near.get(at.line, "")):
            hint = (
                "YAML reads a bare * as an alias. "
                'To make the arguments after it keyword-only, write "*": with the quotes and colon.'
            )
        elif unspaced:
            at = Location(self.name, unspaced[0], near[unspaced[0]].index(":") + 1)
            hint = "Put a space after the colon."
        elif "\t" in near.get(at.line, ""):
            hint = "Use spaces, not tabs."
        elif isinstance(error, yaml.parser.ParserError) and _fails_inside_brackets(self.text):
            hint = (
                "Inside {...} or [...] YAML takes brackets and commas as its own. "
                "Use block style: one entry a line."
            )
        else:
            hint = (
                "Check the indentation, and quote a value that holds ': ' "
                "or starts with punctuation."
            )
        self.problems.add(at, f"not valid YAML: {error.problem}. {hint}")

    def convert(self, node: yaml.Node, depth: int) -> Text | Items | Table:
        self.nodes += 1
        if depth > _MAX_DEPTH or self.nodes > _MAX_NODES:
            raise _TooLarge
        at = self.location(node.start_mark)
        value: Text | Items | Table
        if isinstance(node, yaml.MappingNode):
            value = self.table(node, depth)
        elif isinstance(node, yaml.SequenceNode):
            value = Items(self.convert(child, depth + 1) for child in node.value)
            value.inline = bool(node.flow_style)
        else:
            value = Text(node.value)
        if node.tag.startswith("!"):  # YAML would swallow the first word of `!flag`
            self.problems.add(
                at, f"YAML reads '{node.tag}' as a tag. Write 'not', or quote the value."
            )
        value.at = at
        return value

    def table(self, node: yaml.MappingNode, depth: int) -> Table:
        merged = Table()  # what `<<` brings in
        own = Table()
        places: dict[str, Location] = {}
        for key_node, value_node in node.value:
            key = self.convert(key_node, depth + 1)
            value = self.convert(value_node, depth + 1)
            if not isinstance(key, Text):
                self.problems.add(key.at, "a key must be a name. Write 'name: value'.")
            elif key == "<<":
                for base in reversed(value) if isinstance(value, Items) else [value]:
                    if isinstance(base, Table):
                        merged.update(base)
                    else:
                        self.problems.add(key.at, "'<<' merges mappings only. Point it at one.")
            elif key in own:
                self.problems.add(
                    key.at, f"'{key}' is already given at {places[key]}. Rename or remove one."
                )
            else:
                places[key] = key.at
                own[key] = value
        merged.update(own)
        return merged
