"""Builds a project into a folder that it can be imported from, with nothing to install."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from opwright.build.builder import Built, Options, build
from opwright.build.report import Reporter
from opwright.dist.wheel import write_tree
from opwright.project.project import Project


def stage(project: Project, options: Options, reporter: Reporter) -> tuple[Path, Built]:
    with build(project, options, reporter) as built:
        files = {**project.python, **built.files}
        # A loaded library cannot be replaced, so each version of the project gets its own folder.
        digest = hashlib.sha256()
        for name, content in sorted(files.items()):
            digest.update(
                os.fsencode(name)
                + (content if isinstance(content, bytes) else content.read_bytes())
            )
        home = built.folder / "loaded" / digest.hexdigest()[:16]
        write_tree(
            home, {name: content for name, content in files.items() if not (home / name).exists()}
        )
    return home, built
