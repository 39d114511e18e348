"""The project's own files that its libraries are built from, whatever the targets."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from opwright.project.extensions import Extension, When, selected
from opwright.project.project import Project
from opwright.project.scan import Scanner
from opwright.project.walk import hidden, walk


def native_files(project: Project) -> set[Path]:
    root = project.root
    tables: list[Extension | When] = [*project.extensions]
    tables += [when for extension in project.extensions for when in extension.whens]
    flags = sum((one.flags for one in tables), project.settings.flags)
    sources = {name for one in tables for name in selected(root, one.sources)}
    sources |= {*(project.device.sources if project.device else ())}
    scanner = Scanner(root, flags.include_dirs, [])
    names = {name for source in sources for name in scanner.closure(source)}
    names |= {name for source in project.sources for name in source.reads}
    # A generator's command names its script.
    words = (
        word
        for one in tables
        if isinstance(one, When)
        for command in one.generate
        for word in (f"{one.generate_in}/{w}" for w in command)
    )
    names |= {os.path.normpath(word) for word in words if os.path.isfile(root / word)}
    files = {root / name for name in names}
    for name in ("kernels", *flags.include_dirs):
        folder = Path(os.path.normpath(root / name))
        if root in folder.parents and folder.is_dir():
            files |= set(walk(folder, lambda path: hidden(path) or path.name == "__pycache__"))
    return files


def is_inside(project: Project, file: Path) -> bool:
    return project.root in Path(os.path.normpath(file)).parents


def source_digest(project: Project, flags: list[str]) -> str:
    """The same for two checkouts of one commit, however their text was saved."""
    settings = project.pyproject.get("tool", {}).get("opwright")
    digest = hashlib.sha256(json.dumps([settings, flags], sort_keys=True, default=str).encode())
    for file in sorted(file for file in native_files(project) if is_inside(project, file)):
        digest.update(os.fsencode(os.path.relpath(file, project.root)) + b"\0")
        with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            while text := stream.read(1 << 20):
                digest.update(text.encode(errors="surrogateescape"))
    return digest.hexdigest()[:32]
