"""`opwright.load_inline`: a project whose files are given as strings."""

from __future__ import annotations

import importlib.util
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from opwright import cache
from opwright.errors import BuildError
from opwright.loader import import_infer_functions, stage_for_this_process
from opwright.project.project import read_project
from opwright.util.digests import digest
from opwright.util.files import cache_folder, write_if_changed

# Where each of the strings goes.
_FILES = {
    "ops": "ops.yaml",
    "cpu": "kernels/cpu/inline.cc",
    "cuda": "kernels/cuda/inline.cu",
    "portable": "kernels/portable/inline.cc",
    "triton": "kernels/triton/inline.py",
}
_PYPROJECT = """\
[project]
name = "{name}"
version = "0"

[tool.opwright]
"""

_modules: dict[Path, ModuleType] = {}  # by the folder that each was imported from


def load_inline(
    ops: str,
    *,
    cpu: str = "",
    cuda: str = "",
    portable: str = "",
    triton: str = "",
    targets: str | Sequence[str] | None = None,
    verbose: bool = False,
    debug: bool = False,
) -> ModuleType:
    """Build declarations and kernels that are given as strings, and return their module of ops.

    The module is named after its strings. Other strings give another module, which leaves this one
    as it is. The same strings give the same module, and compile nothing.
    """
    texts = _checked({"ops": ops, "cpu": cpu, "cuda": cuda, "portable": portable, "triton": triton})
    name = f"inline_{digest(repr(texts))}"
    folder = _write_project(name, texts)
    try:
        project = read_project(folder)
        home, _ = stage_for_this_process(project, "opwright.load_inline", targets, verbose, debug)
    except BuildError as error:
        raise _in_terms_of_strings(error, folder, texts) from None
    if home not in _modules:
        module = _import(name, home)
        import_infer_functions(project, module)
        _modules[home] = module
    sys.modules[name] = _modules[home]
    return _modules[home]


def _checked(given: dict[str, str]) -> dict[str, str]:
    """Those that hold something, without the indentation of the code around them."""
    for keyword, text in given.items():
        if not isinstance(text, str):
            raise BuildError(
                f"load_inline: '{keyword}' must be the text of a file, got {type(text).__name__}. "
                "Pass a string, or call opwright.load on a project's folder."
            )
    texts = {keyword: textwrap.dedent(text) for keyword, text in given.items() if text.strip()}
    if "ops" not in texts:
        raise BuildError("load_inline: 'ops' is empty. Pass declarations, as in ops.yaml.")
    if len(texts) == 1:
        raise BuildError(
            "load_inline: no kernel is given. Pass a source as cpu=, cuda=, portable= or triton=."
        )
    return texts


def _write_project(name: str, texts: dict[str, str]) -> Path:
    """It is pruned as builds are, once this process and its tracebacks no longer need it."""
    folder = cache_folder().resolve() / "builds" / name
    try:
        cache.hold(folder)
        write_if_changed(folder / "pyproject.toml", _PYPROJECT.format(name=name))
        for keyword, text in texts.items():
            write_if_changed(folder / _FILES[keyword], text)
    except OSError as error:
        raise BuildError(
            f"load_inline: {folder} cannot be written: {error.strerror}. "
            "Set OPWRIGHT_CACHE to a folder that can."
        ) from None
    return folder


def _import(name: str, home: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, home / name / "__init__.py")
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _in_terms_of_strings(error: BuildError, folder: Path, texts: dict[str, str]) -> BuildError:
    def reworded(message: str) -> str:
        message = message.replace(f"{folder}/", "")
        for keyword in texts:
            message = message.replace(_FILES[keyword], f"<{keyword}>")
        return _with_source_lines(message, texts)

    new = BuildError(reworded(str(error)))
    new.problems = tuple(map(reworded, error.problems))
    return new


def _with_source_lines(message: str, texts: dict[str, str]) -> str:
    """Under each line that starts with a place in a string, what is written there."""
    lines = []
    for line in message.split("\n"):
        lines.append(line)
        place = re.match(r"<(\w+)>[:(](\d+)", line)
        if place is None or place[1] not in texts:
            continue
        number = int(place[2])
        source = texts[place[1]].split("\n")[number - 1 : number]
        quoted = f"{number:5} | {''.join(source)}"
        if source and quoted not in message:  # gcc and clang quote it themselves
            lines.append(quoted)
    return "\n".join(lines)
