"""Finds the uses of OW_KERNEL in a source and the project's headers that it includes.

This only decides which signatures a source gets, and words some errors. What a library holds is
read from the library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from opwright.files import encoding_of

_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])' """.strip(), re.DOTALL
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_KERNEL = re.compile(r"\bOW_KERNEL\s*\(\s*(\w+)[^,]*,\s*([\w:]*)")
_WRAPPED = re.compile(r"^[ \t]*#[ \t]*define(?:[^\n]|\\\n)*?\bOW_KERNEL\b", re.MULTILINE)


class Registration(NamedTuple):
    op: str
    function: str
    at: str
    certain: bool = True  # False for a guess at what one of the user's macros registers


class Scanner:
    def __init__(self, root: Path, include_dirs: Sequence[str], ops: Iterable[str]) -> None:
        self._root, self._include_dirs, self._ops = root, [*include_dirs, "kernels"], list(ops)
        self._texts: dict[str, str] = {}

    def registrations(self, source: str, problems: list[str]) -> tuple[Registration, ...]:
        found = []
        files = [source]
        for file in files:
            text = self._code(file, problems)
            files += [
                header
                for header in dict.fromkeys(self._includes(file, text))
                if header not in files
            ]
            for use in _KERNEL.finditer(text):
                line = text.count("\n", 0, use.start()) + 1
                found.append(Registration(use[1], use[2], f"{file}:{line}"))
        if any(_WRAPPED.search(self._texts[file]) for file in files):
            words = {word for file in files for word in re.findall(r"\w+", self._texts[file])}
            pasted = any("##" in self._texts[file] for file in files)
            found += [
                Registration(op, "", source, False) for op in self._ops if pasted or op in words
            ]
        return tuple(found)

    def _code(self, file: str, problems: list[str]) -> str:
        """The file's text without comments, with every line in its place."""
        if file not in self._texts:
            data = (self._root / file).read_bytes()
            encoding = encoding_of(data)
            if encoding != "utf-8-sig":
                problems.append(
                    f"{file}: is saved as {encoding.upper()}, which compilers cannot read. "
                    "Save it as UTF-8."
                )
            text = data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
            self._texts[file] = _COMMENT_OR_STRING.sub(
                lambda m: " " + "\n" * m[0].count("\n") if m[0][0] == "/" else m[0], text
            )
        return self._texts[file]

    def _includes(self, file: str, text: str) -> Iterable[str]:
        for name in _INCLUDE.findall(text):
            candidates = (
                os.path.normpath(os.path.join(folder, name))
                for folder in (os.path.dirname(file), *self._include_dirs)
            )
            if header := next(
                (path for path in candidates if os.path.isfile(self._root / path)), None
            ):
                yield header
