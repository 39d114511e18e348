"""Where each of a library's ops is registered, and which targets of a group lack it.

A loaded library does not say which source an op came from, so this is read from the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from opwright.build.compiler import ask
from opwright.build.extensions.plan import Planned
from opwright.build.extensions.units import Sources
from opwright.project.scan import place
from opwright.targets.names import Target

_MENTION = re.compile(
    r"""\bPD_BUILD_(?:STATIC_)?OP\(\s*(\w+)|[.>](?:def|impl|op)\(\s*(?:\w+\(\s*)?"(?:\w+::)?(\w+)"""
)
_PADDLES = re.compile(r"\bPD_KERNEL\(\s*([\w:]+)")
_TORCHS = re.compile(
    r'^[^"]*"\s*\)?\s*,\s*(?:[\w:]+\s*,\s*)?(?:\w+\(\s*)?&?([\w:]+)(?=\s*(?:[<)]|,\s*(?:"|py)))'
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if\w*|elif|else|endif)\b(.*)", re.MULTILINE)


class Mention(NamedTuple):
    name: str
    at: str
    is_paddle_op: bool
    targets: frozenset[Target]  # those whose code has this registration, and all that it names
    function: str | None
    gradients: dict[str, str]  # for each order, where it is registered and its function


def mentions(library: Planned, sources: Sources) -> Iterator[Mention]:
    needs = _restricted_words(library, sources)
    for unit in library.objects:
        text = unit.scanner.code(unit.name)
        for found in _MENTION.finditer(text):
            targets = set(unit.members)
            statement = text[found.end() : text.find(";", found.end())]
            if needs:
                for word in re.findall(r"\w+", f"{statement} {_guards(text, found.start())}"):
                    targets &= needs.get(word, targets)
            name = (found[1] or found[2]).removeprefix("static_op_")
            function = (_PADDLES if found[1] else _TORCHS).search(statement)
            orders = rf"\bPD_BUILD_(?:STATIC_)?(?:DOUBLE_)?GRAD_OP\(\s*{name}\s*\)"
            gradients = {
                place(unit.name, text, one.start()): "".join(_PADDLES.findall(one[0])[:1])
                for one in re.finditer(f"{orders}[^;]*", text)
            }
            yield Mention(
                name,
                place(unit.name, text, found.start()),
                bool(found[1]),
                frozenset(targets),
                function and function[1],
                gradients,
            )


def _guards(text: str, position: int) -> str:
    """The conditions of the `#if` and `#ifdef` blocks that are open at `position`."""
    conditions: list[str] = []
    for word, condition in _DIRECTIVE.findall(text, 0, position):
        if not word.startswith("if"):
            conditions[-1:] = []
        if word != "endif":
            conditions.append(
                "" if word in ("else", "ifndef") or re.search(r"!|\|\|", condition) else condition
            )
    return " ".join(conditions)


def _restricted_words(library: Planned, sources: Sources) -> dict[str, set[Target]]:
    """The macros and functions that only some targets of the group have, and those targets."""
    having: dict[str, set[Target]] = {}
    if len(library.group) == 1:
        return having
    space = sources.space
    for target in library.group:
        for define in sources.flags((target,)).defines:
            having.setdefault(re.split(r"[=(]", define)[0], set()).add(target)
    for unit, path in library.objects.items():
        listing = ask([space.binutils["nm"], "-C", "--defined-only", str(space.root / path)])
        for name in re.findall(r"^\w+ T (?:\w+::)*(\w+)(?:\(|\[|$)", listing, re.MULTILINE):
            having.setdefault(name, set()).update(unit.members)
    return {word: targets for word, targets in having.items() if len(targets) < len(library.group)}
