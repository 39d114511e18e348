"""Reads a whole project, and reports all that is wrong with it at once."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.errors import BuildError, fail_on, suggest
from opwright.project.extensions import Extension, read_extensions
from opwright.project.python import clash, find_python
from opwright.project.scan import Scanner
from opwright.project.settings import Settings, is_module_name, read_settings
from opwright.project.sources import Source, find_sources
from opwright.project.toml import Section, read_pyproject
from opwright.project.walk import hidden, walk
from opwright.schema.model import Op
from opwright.schema.reader import read_ops

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Project:
    root: Path
    pyproject: dict[str, Any]
    name: str
    version: str  # empty if another backend supplies it
    settings: Settings
    module: str  # where the declared ops are imported from
    declarations: list[str]
    ops: dict[str, Op]
    sources: list[Source]
    python: dict[str, Path]
    extensions: list[Extension]
    notes: list[str]  # what looks like a mistake, but may be meant


def read_project(folder: Path) -> Project:
    root = folder.resolve()
    top = read_pyproject(root)
    problems = top.problems
    tool = top.section("tool")
    if "opwright" not in tool.data:
        for key in (
            key for key in tool.data if suggest(key, ["opwright"]) and key.lower().startswith("op")
        ):
            tool.report(key, f"unknown table [tool.{key}]. Did you mean [tool.opwright]?")
    section = tool.section("opwright")
    settings = read_settings(section, root)
    table = top.section("project")
    name = table.text("name") or ""
    python = find_python(root, settings.packages, section)
    extensions = read_extensions(section, root, settings.flags)
    declarations = _declaration_files(root)
    ops: dict[str, Op] = {}
    try:
        ops = read_ops(root, declarations)
        if not ops and "extensions" not in section.data:
            problems.append(
                f"{declarations[0] if declarations else root}: no op is declared. "
                "Write one in ops.yaml: 'opwright new' shows how."
            )
    except BuildError as error:
        problems.append(str(error))
    declares = bool(declarations) or not extensions
    module = settings.module or (_default_module(name, python, table) if declares else "")
    generated = [(module, section.where("module"), "module = ")] * (declares and bool(module))
    generated += [(extension.module, extension.at, "") for extension in extensions]
    problems += _module_problems(generated, python)
    scanner = Scanner(root, [*settings.flags.include_dirs, "kernels"], problems)
    sources = find_sources(root, scanner, ops, problems) if declares else []
    problems += _infer_problems(ops, module, python)
    fail_on(problems)
    version = str(table.data.get("version", ""))
    project = Project(
        root,
        top.data,
        name,
        version,
        settings,
        module,
        declarations,
        ops,
        sources,
        python,
        extensions,
        [],
    )
    project.notes.extend(_notes(project, scanner))
    return project


def _declaration_files(root: Path) -> list[str]:
    files = [
        path for path in sorted(root.iterdir()) if path.stem.lower() == "ops" and path.is_file()
    ]
    if (root / "ops").is_dir():
        files += walk(root / "ops", hidden)
    return [file.relative_to(root).as_posix() for file in files if file.suffix.lower() in _YAML]


def _default_module(name: str, python: dict[str, Path], table: Section) -> str:
    package = re.sub(r"[-_.]+", "_", name).lower()
    if not name:
        table.report("name", '[project] needs a name. Add name = "my-ops".')
    elif not is_module_name(package):
        table.report(
            "name",
            f"Python cannot import '{package}'. Set module = \"my_ops\" under [tool.opwright].",
        )
    return f"{package}.ops" if f"{package}/__init__.py" in python else package


def _free_module(module: str, python: dict[str, Path]) -> str:
    candidates = (f"{module}.ops", f"{module}_native", f"{module.replace('.', '_')}_native")
    return next((name for name in candidates if not clash(name, python)), candidates[-1])


def _module_problems(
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


def _infer_problems(ops: dict[str, Op], module: str, python: dict[str, Path]) -> Iterator[str]:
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


def _notes(project: Project, scanner: Scanner) -> Iterator[str]:
    settings, own = project.settings, _own_packages(project.module, project.python)
    for op in project.ops.values():
        if op.infer and (package := re.split(r"[.:]", op.infer)[0]) not in own:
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
