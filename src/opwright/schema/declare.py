"""Turns the mapping written for one op into an `Op`.

The mapping is plain strings, lists and dicts: from YAML at build time, where each piece also knows
its location, and from the manifest at run time.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
import keyword
import math
import re

from opwright.errors import choices
from opwright.schema.checks import check_op
from opwright.schema.dtypes import DTYPES
from opwright.schema.expressions import parse_expression
from opwright.schema.model import KEYWORD_MARKER, MAX_COMBINATIONS, Condition, Op, Param
from opwright.schema.needed import with_needed_mask
from opwright.schema.source import Items, Location, Mistake, Problems
from opwright.schema.spelling import MODIFIERS, UNKNOWN, parse_param, suggest_dtype

# With what an editor says of each.
KEYS = {
    "doc": "The op's docstring",
    "types": "The dtypes that each type variable may be, or a list of such tables",
    "args": "In order, such as x: T[..., d] and eps: float = 1e-5. Keyword-only ones follow '*':",
    "returns": "In order, such as out: T[..., d]",
    "require": "Conditions on sizes and attributes",
    "backward": "The op that computes its gradient, or auto to derive it from the portable kernel",
    "jvp": "The op that computes its results' tangents, for forward mode",
    "split": "Sizes along which its cases are independent, such as [heads]",
    "effects": "It does more than compute its results, so graphs must keep it",
    "aliases": "Other names for arguments and results",
    "infer": "module:function that gives the results' shapes",
}
MAX_NAME = 100
_OTHER_WORDS = {
    "inputs": "args",
    "params": "args",
    "arguments": "args",
    "attrs": "args",
    "outputs": "returns",
    "output": "returns",
    "results": "returns",
    "description": "doc",
    "grad": "backward",
}
_RESERVED_TYPES = {*DTYPES, *MODIFIERS, "int", "float", "str", "list", "dtype", "compute", "csr"}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def declare(name: str, body: object, at: Location, problems: Problems) -> Op | None:
    """The op, or None after adding its mistakes to `problems`."""
    before = len(problems)
    op = _Declaration(name, at, problems).read(body)
    return op if len(problems) == before else None


def _describe(node: object) -> str:
    if isinstance(node, str):
        return f"'{node}'" if node else "nothing"
    return "a list" if isinstance(node, list) else "a mapping"


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"\w+|\.\.\.", text))


def _as_list(node: object) -> list[object]:
    """One value may stand for a list of one."""
    return node if isinstance(node, list) else [node]


def _dtype_hint(written: object) -> str:
    if written == UNKNOWN:
        return "import-paddle could not know them: list the dtypes."
    return f"Write [{written}]." if "," in str(written) else suggest_dtype(str(written))


def _with_incoming_renamed(
    arguments: dict[str, object], results: dict[str, object]
) -> tuple[dict[str, object], list[tuple[str, str]]]:
    """The arguments, and the aliases that keep their written names.

    For a `mut` argument `x`, `x_grad` both comes in and goes out. So does `x_tangent`.
    """
    renamed = {}
    aliases = []
    for name, text in arguments.items():
        own_name = name
        if name in results and name.endswith(("_grad", "_tangent")):
            own_name = f"{name}_in"
            while own_name in arguments or own_name in results:
                own_name += "_"
            aliases.append((str(name), own_name))
        renamed[own_name] = text
    return renamed, aliases


class _Declaration:
    def __init__(self, name: str, at: Location, problems: Problems) -> None:
        self.name = name
        self.at = at
        self.problems = problems
        self.unread: set[str] = set()  # words in what could not be parsed

    def where(self, node: object) -> Location:
        return getattr(node, "at", self.at)

    def report(self, node: object, message: str) -> None:
        self.problems.add(self.where(node), f"{self.name}: {message}")

    def read(self, written: object) -> Op:
        self.check_name(self.name, "op")
        body = self.table(written, "an op", "args:", may_be_empty=False)
        for key in body:
            if key not in KEYS:
                hint = choices(_OTHER_WORDS.get(key.lower(), key), KEYS)
                self.report(key, f"unknown key '{key}'. {hint}")
                self.unread |= _words_in(json.dumps(body[key]))
        variables, combinations = self.types(body.get("types", ""))
        arguments = self.table(body.get("args", ""), "'args'", "x: T[n]")
        results = self.table(body.get("returns", ""), "'returns'", "out: T[n]")
        arguments, incoming_aliases = _with_incoming_renamed(arguments, results)
        argument_names = [name for name in arguments if name != KEYWORD_MARKER]
        op = Op(
            name=str(self.name),
            at=self.at,
            doc=self.text(body, "doc") or "",
            variables=tuple(map(str, variables)),
            combinations=combinations,
            args=self.arguments(arguments, variables),
            results=self.params(results, "result", variables),
            require=self.conditions(body.get("require", "")),
            backward=self.text(body, "backward"),
            effects=self.effects(body),
            aliases=(
                *self.aliases(body.get("aliases", ""), argument_names, list(results)),
                *incoming_aliases,
            ),
            infer=self.infer(body),
            written=json.dumps(body),
            jvp=self.text(body, "jvp"),
            split=self.split(body.get("split", "")),
        )
        op = with_needed_mask(op)
        key_places = {key: self.where(value) for key, value in body.items()}
        variable_places = {str(variable): self.where(variable) for variable in variables}
        check_op(op, key_places, variable_places, self.unread, self.problems)
        return op

    def check_name(self, name: str, role: str) -> bool:
        """False after reporting that it is no valid name."""
        if not re.fullmatch(rf"(?!__|_$)[A-Za-z_]\w{{0,{MAX_NAME - 1}}}", name, re.ASCII):
            meant = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_0123456789")[:MAX_NAME]
            self.report(
                name,
                f"'{name[:MAX_NAME]}' is not a valid {role} name. Use up to {MAX_NAME} ASCII "
                f"letters, digits and underscores, as in '{meant or 'my_name'}'.",
            )
            return False
        if keyword.iskeyword(name):
            self.report(name, f"the {role} name '{name}' is a Python keyword. Write '{name}_'.")
            return False
        return True

    def table(
        self, node: object, what: str, example: str, may_be_empty: bool = True
    ) -> dict[str, object]:
        if isinstance(node, dict):
            return node
        if not (may_be_empty and node in ("", [], "null", "None", "~")):
            self.report(
                node,
                f"{what} must be a mapping, got {_describe(node)}. "
                f"Write one indented entry a line, such as '{example}'.",
            )
            self.unread |= _words_in(json.dumps(node))
        return {}

    def text(self, body: dict[str, object], key: str) -> str | None:
        node = body.get(key, "")
        if not isinstance(node, str):
            self.report(node, f"'{key}' must be text, got {_describe(node)}. Put it in quotes.")
            return None
        return node.strip() or None

    def types(self, node: object) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
        """The type variables, and each combination of dtypes that they may be."""
        variables: tuple[str, ...] | None = None
        combinations: dict[tuple[str, ...], None] = {}
        for entry in _as_list(node or ""):
            table = self.table(entry, "'types'", "T: [float32, float16]")
            allowed = {name: self.dtypes(name, listed) for name, listed in table.items()}
            if variables is None:
                variables = tuple(table)
            if set(table) != set(variables):
                self.report(
                    entry,
                    f"each entry of 'types' must list {', '.join(variables)}. Make this one do so.",
                )
            elif len(combinations) + math.prod(map(len, allowed.values())) > MAX_COMBINATIONS:
                self.report(
                    entry,
                    f"'types' allows more than {MAX_COMBINATIONS} combinations. "
                    "Write a list of mappings with only the combinations you need.",
                )
            else:
                columns = [allowed[variable] for variable in variables]
                combinations |= dict.fromkeys(itertools.product(*columns))
        return variables or (), tuple(combinations)

    def dtypes(self, variable: str, node: object) -> list[str]:
        if self.check_name(variable, "type variable") and variable in _RESERVED_TYPES:
            self.report(variable, f"'{variable}' cannot name a type variable. Use a name like 'T'.")
        if not node:
            self.report(variable, f"'{variable}' lists no dtype. Write '{variable}: [float32]'.")
            return []
        dtypes = []
        for name in _as_list(node):
            if isinstance(name, str) and name in DTYPES:
                dtypes.append(str(name))
            else:
                hint = _dtype_hint(name)
                self.report(
                    name, f"'{variable}' lists {_describe(name)}, which is not a dtype. {hint}"
                )
        return dtypes

    def arguments(self, table: dict[str, object], variables: tuple[str, ...]) -> tuple[Param, ...]:
        names = list(table)
        if KEYWORD_MARKER not in names:
            return self.params(table, "argument", variables)
        position = names.index(KEYWORD_MARKER)
        marker = names[position]
        if table[marker] not in ("", None, "null", "~"):
            self.report(
                marker,
                f"the entry '*' has the value {_describe(table[marker])}. Leave it empty, and "
                "write the keyword-only arguments after it, at the same indentation.",
            )
            self.unread |= _words_in(json.dumps(table[marker]))
        elif marker == names[-1]:
            self.report(marker, "no argument follows '*'. Remove it, or move it up.")
        before = {name: table[name] for name in names[:position]}
        after = {name: table[name] for name in names[position + 1 :]}
        keyword_only = (
            dataclasses.replace(arg, keyword_only=True)
            for arg in self.params(after, "argument", variables)
        )
        return (*self.params(before, "argument", variables), *keyword_only)

    def params(
        self, table: dict[str, object], role: str, variables: tuple[str, ...]
    ) -> tuple[Param, ...]:
        params = []
        for name, text in table.items():
            self.check_name(name, role)
            try:
                if not isinstance(text, str) or not text.strip():
                    raise Mistake(
                        f"must be a type, got {_describe(text)}. Write one like T[n, d] or int."
                    )
                params.append(parse_param(str(name), str(text), self.where(text), variables))
            except Mistake as mistake:
                self.report(text, f"{role} '{name}' {mistake}")
                self.unread |= {name, *_words_in(str(text))}
        return tuple(params)

    def conditions(self, node: object) -> tuple[Condition, ...]:
        conditions = []
        for text in _as_list(node or []):
            if not isinstance(text, str):
                self.report(
                    text, f"a condition must be text, got {_describe(text)}. Put it in quotes."
                )
            elif isinstance(node, Items) and node.inline and text.count("(") != text.count(")"):
                self.report(
                    text,
                    f"YAML split a condition at a comma, leaving '{text}'. "
                    "Use block style: one condition a line, each after '- '.",
                )
                break
            else:
                try:
                    conditions.append(
                        Condition(text.strip(), parse_expression(text), self.where(text))
                    )
                except Mistake as mistake:
                    self.report(text, f"a condition {mistake}")
        return tuple(conditions)

    def split(self, node: object) -> tuple[str, ...]:
        names = []
        for name in _as_list(node or []):
            if isinstance(name, str):
                names.append(name.strip())
            else:
                self.report(name, f"'split' lists {_describe(name)}. Write sizes, as in [heads].")
        return tuple(dict.fromkeys(names))

    def effects(self, body: dict[str, object]) -> bool:
        word = (self.text(body, "effects") or "false").lower()
        if word not in _TRUTHS:
            self.report(body["effects"], f"'effects' is '{word}'. Write true or false.")
        return _TRUTHS.get(word, False)

    def aliases(
        self, node: object, arguments: list[str], results: list[str]
    ) -> tuple[tuple[str, str], ...]:
        table = self.table(node, "'aliases'", "X: x")
        for alias, name in table.items():
            if self.check_name(alias, "alias") and alias in arguments:
                self.report(
                    alias, f"the alias '{alias}' is already an argument. Write 'OLD_NAME: {alias}'."
                )
            elif name not in arguments + results:
                hint = choices(str(name), arguments + results)
                self.report(
                    name,
                    f"the alias '{alias}' stands for {_describe(name)}, which is not an argument "
                    f"or a result. {hint}",
                )
        return tuple((str(alias), str(name)) for alias, name in table.items())

    def infer(self, body: dict[str, object]) -> str | None:
        reference = self.text(body, "infer")
        if reference and not re.fullmatch(r"\w+(\.\w+)*:\w+", reference):
            self.report(
                body["infer"], f"'infer' is '{reference}'. Write 'package.module:function'."
            )
        return reference
