"""The rules that relate a project's settings, declarations, sources and Python to each other."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opwright.errors import suggest
from opwright.project.python import clash
from opwright.project.scan import Scanner
from opwright.schema.model import Op

if TYPE_CHECKING:
    from opwright.project.project import Project


def _free_module(module: str, python: dict[str, Path]) -> str:
    candidates = (f"{module}.ops", f"{module}_native", f"{module.replace('.', '_')}_native")
    return next((name for name in candidates if not clash(name, python)), candidates[-1])


def module_problems(
    generated: list[tuple[str, str, str]], python: dict[str, Path]
) -> Iterator[str]:
    """`generated` has each module, where it is named, and what goes before a name there."""
    names = [module for module, _, _ in generated]
    for index, (module, at, key) in enumerate(generated):
        if taken := clash(module, python):
            yield (
                f"{at}: the generated module '{module}' would replace or hide the project's "
                f'{taken}. Choose another, such as {key}"{_free_module(module, python)}".'
            )
        elif module in names[:index]:
            yield (
                f"{at}: '{module}' is where the declared ops go too. "
                "Rename the extension, or set 'module'."
            )
        elif (top := module.partition(".")[0]) in sys.stdlib_module_names:
            yield (
                f"{at}: '{top}' is one of Python's own modules. "
                f'Choose another name, such as {key}"{top}_ops".'
            )


def _own_packages(module: str, python: dict[str, Path]) -> set[str]:
    return {module.partition(".")[0], *(re.split(r"[/.]", path)[0] for path in python)}


def infer_problems(ops: dict[str, Op], module: str, python: dict[str, Path]) -> Iterator[str]:
    """An `infer` function in one of the project's own packages must be among the files shipped."""
    for op in ops.values():
        inside, _, function = (op.infer or "").partition(":")
        if not op.infer or inside.partition(".")[0] not in _own_packages(module, python):
            continue
        path = inside.replace(".", "/")
        file = python.get(f"{path}.py") or python.get(f"{path}/__init__.py")
        text = file.read_text(errors="replace") if file else ""
        words = set(re.findall(r"\w+", text))
        if file is None:
            yield (
                f"{op.at}: {op.name}: 'infer' names {op.infer}, but the project ships no such "
                f"module. Write it in src/{path}.py."
            )
        elif function not in words and "import *" not in text:
            hint = suggest(function, re.findall(r"def (\w+)", text), "Write it there.")
            yield (
                f"{op.at}: {op.name}: 'infer' names {op.infer}, but {inside} has no '{function}'. "
                f"{hint}"
            )


def notes(project: Project, scanner: Scanner) -> Iterator[str]:
    """What looks like a mistake, but may be meant."""
    settings, own = project.settings, _own_packages(project.module, project.python)
    for op in project.ops.values():
        if (
            op.infer
            and op.name not in project.extended
            and (package := re.split(r"[.:]", op.infer)[0]) not in own
        ):
            yield (
                f"{op.at}: {op.name} needs the package '{package}' for 'infer', and this project "
                "does not ship it"
            )
    modules = [project.module, *(extension.module for extension in project.extensions)]
    for top in sorted({module.partition(".")[0] for module in modules if module}):
        if settings.packages is None and (project.root / top / "__init__.py").is_file():
            yield (
                f"{top}/ is not in the wheel, since it is not under src/. "
                f'To ship it, set packages = ["{top}"]'
            )
    for source in project.sources if "-fopenmp" not in settings.flags.cxx_flags else ():
        if re.search(r"pragma\s+omp\s+parallel", scanner.code(source.path)):
            yield (
                f"{source.path}: '#pragma omp parallel' runs on one thread without -fopenmp. "
                "Use ctx.parallel_for"
            )
