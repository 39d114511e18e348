"""Reads a whole project, and reports all that is wrong with it at once."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.errors import BuildError, fail_on, suggest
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
    declarations = _declaration_files(root)
    ops: dict[str, Op] = {}
    try:
        ops = read_ops(root, declarations)
        if not ops:
            problems.append(
                f"{declarations[0] if declarations else root}: no op is declared. "
                "Write one in ops.yaml: 'opwright new' shows how."
            )
    except BuildError as error:
        problems.append(str(error))
    module = settings.module or _default_module(name, python, table)
    if module and (taken := clash(module, python)):
        section.report(
            "module",
            f"the generated module '{module}' would replace or hide the project's {taken}. "
            f'Choose another, such as module = "{_free_module(module, python)}".',
        )
    sources = find_sources(root, Scanner(root, settings.flags.include_dirs, ops), problems)
    problems += _missing_infer_modules(ops, module, python)
    fail_on(problems)
    return Project(
        root,
        top.data,
        name,
        str(table.data.get("version", "")),
        settings,
        module,
        declarations,
        ops,
        sources,
        python,
    )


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


def _missing_infer_modules(ops: dict[str, Op], module: str, python: dict[str, Path]) -> list[str]:
    """An `infer` function in one of the project's own packages must be among the files shipped."""
    own = {module.partition(".")[0], *(re.split(r"[/.]", path)[0] for path in python)}
    problems = []
    for op in ops.values():
        path = (op.infer or "").partition(":")[0].replace(".", "/")
        if path.partition("/")[0] in own and not {f"{path}.py", f"{path}/__init__.py"} & set(
            python
        ):
            problems.append(
                f"{op.at}: {op.name}: 'infer' names {op.infer}, but the project ships no such "
                f"module. Write it in src/{path}.py."
            )
    return problems
