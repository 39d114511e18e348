"""`opwright.load`: build a project for this machine and import it, with nothing to install."""

from __future__ import annotations

import importlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from opwright import _native, emulator
from opwright.build.builder import Built, Options
from opwright.build.debugging import Debugging
from opwright.build.report import Reporter
from opwright.dist.stage import stage
from opwright.errors import BuildError
from opwright.project.project import Project, read_project
from opwright.util import environment
from opwright.util.importing import import_first_from

_on_path: dict[Path, str] = {}  # the folder that each loaded project has on sys.path


def _put_first_on_path(project: Path, home: str, files: list[str]) -> None:
    """And forget the modules of the version that was loaded before."""
    previous = _on_path.get(project)
    if previous == home and sys.path[:1] == [home]:
        return
    packages = {file.partition("/")[0].removesuffix(".py") for file in files}
    for name in list(sys.modules):
        if name.partition(".")[0] in packages:
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if entry != previous]
    import_first_from(home)
    _on_path[project] = home
    importlib.invalidate_caches()


def load(
    folder: str | os.PathLike[str],
    *,
    targets: str | Sequence[str] | None = None,
    verbose: bool = False,
    debug: bool = False,
) -> ModuleType:
    """Build the project in `folder`, by default for this machine, and return its module of ops.

    Calling it again builds what has changed and returns a new module, which replaces the old one in
    `sys.modules`. Functions taken from the old module keep running the old kernels.
    """
    project = read_project(Path(folder))
    if not project.ops and not project.extensions:
        raise BuildError(
            f"{folder} is only a device plugin, which is found once it is installed. Run: "
            f"pip install --no-build-isolation {shlex.quote(os.path.abspath(folder))}"
        )
    home, built = stage_for_this_process(project, "opwright.load", targets, verbose, debug)
    _put_first_on_path(project.root, str(home), [*project.python, *built.files])
    module = importlib.import_module(project.module if project.ops else built.manifests[0].module)
    import_infer_functions(project, module)
    return module


def stage_for_this_process(
    project: Project, caller: str, targets: str | Sequence[str] | None, verbose: bool, debug: bool
) -> tuple[Path, Built]:
    if not targets:
        targets = None if environment.text("OPWRIGHT_TARGETS") else "native"
    elif not isinstance(targets, str):
        targets = ",".join(targets)
    debugging = Debugging(debug, emulatable=emulator.is_active())
    options = Options(targets, caller, debugging=debugging)
    return stage(project, options, Reporter(quiet=not verbose))


def import_infer_functions(project: Project, module: ModuleType) -> None:
    """Now, or a later load would size this one's results with its own code."""
    for op in project.ops.values():
        if op.infer and op.name not in project.extended:
            _ = _native.bound_op(getattr(module, op.name)).infer
