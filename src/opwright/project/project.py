"""Reads a whole project, and reports all that is wrong with it at once."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opwright.errors import BuildError, fail_on, suggest
from opwright.manifest import Manifest
from opwright.project.checks import infer_problems, module_problems, notes
from opwright.project.device import DevicePlugin, read_device
from opwright.project.extends import read_extended
from opwright.project.extensions import Extension, read_extensions
from opwright.project.python import find_python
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
    notes: list[str]
    # For each of `ops` that another package declares, that package.
    extended: dict[str, Manifest] = field(default_factory=dict)
    device: DevicePlugin | None = None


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
    declarations = declaration_files(root)
    ops: dict[str, Op] = {}
    try:
        ops = read_ops(root, declarations)
        if not ops and not {"extensions", "extends", "device"} & section.data.keys():
            problems.append(
                f"{declarations[0] if declarations else root}: no op is declared. "
                "Write one in ops.yaml: 'opwright new' shows how."
            )
    except BuildError as error:
        problems.append(str(error))
    own = dict(ops)
    others, extended = read_extended(section, own)
    ops |= others
    declares = (
        bool(declarations)
        or "extends" in section.data
        or not (extensions or "device" in section.data)
    )
    if not name.strip() and ("name" in table.data or (declares and not settings.module)):
        table.report("name", '[project] needs a name. Add name = "my-ops".')
    module = settings.module or (_default_module(name, python, table) if declares else "")
    generated = [(module, section.where("module"), "module = ")] * (declares and bool(module))
    generated += [(extension.module, extension.at, "") for extension in extensions]
    package = re.sub(r"[-_.]+", "_", name).lower()
    crowded = declares or f"{package}/__init__.py" in python
    if device := read_device(section, root, f"{package}.device" if crowded else package):
        generated.append((device.module, device.at, ""))
    problems += module_problems(generated, python)
    scanner = Scanner(root, [*settings.flags.include_dirs, "kernels"], problems)
    sources = find_sources(root, scanner, ops, problems) if declares else []
    problems += infer_problems(own, module, python)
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
        extended,
        device,
    )
    project.notes.extend(notes(project, scanner))
    return project


def declaration_files(root: Path) -> list[str]:
    files = [
        path for path in sorted(root.iterdir()) if path.stem.lower() == "ops" and path.is_file()
    ]
    if (root / "ops").is_dir():
        files += walk(root / "ops", hidden)
    return [file.relative_to(root).as_posix() for file in files if file.suffix.lower() in _YAML]


def _default_module(name: str, python: dict[str, Path], table: Section) -> str:
    package = re.sub(r"[-_.]+", "_", name).lower()
    if name and not is_module_name(package):
        table.report(
            "name",
            f"Python cannot import '{package}'. Set module = \"my_ops\" under [tool.opwright].",
        )
    return f"{package}.ops" if f"{package}/__init__.py" in python else package
