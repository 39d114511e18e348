"""Finds an installed op by name, without importing its package."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from opwright import symbols
from opwright.errors import UnavailableError, choices, suggest
from opwright.manifest import FILE_NAME, Kernel, Library
from opwright.project.python import is_generated
from opwright.runtime.package import Package
from opwright.schema.model import Op


@dataclass(frozen=True)
class Installed:
    package: Package
    name: str
    source: Path | None = None  # the project's folder, if the user has named it
    order: int = 0  # of an extension op's gradient, which is no op of its own

    @property
    def qualified(self) -> str:
        return f"{self.package.manifest.module}.{self.name}{'_grad' * self.order}"

    @property
    def op(self) -> Op | None:
        """None in an extension, which has no declarations."""
        manifest = self.package.manifest
        return None if manifest.is_extension else manifest.op(self.name, self.package.shown)

    def kernels(self) -> list[tuple[Library, Kernel]]:
        """With those that other packages add."""
        libraries = self.package.extended[0].libraries
        own = [(one, k) for one in libraries for k in one.kernels if k.op == self.name]
        if not self.order:
            return own
        return [
            (library, replace(kernel, source=at, function=function, definition=None))
            for library, kernel in own
            for at, function in list(
                zip(kernel.gradients or (), kernel.gradient_functions or (), strict=False)
            )[self.order - 1 : self.order]
        ]

    def root(self, library: Library | None = None) -> Path | None:
        """The folder that its sources are in, if it is on this machine."""
        own = self.package.manifest.libraries
        if library is not None and library not in own:
            return symbols.project_of(library.build_id)
        built = (symbols.project_of(one.build_id) for one in own)
        return self.source or next(filter(None, built), None)

    def place(self, at: str, library: Library | None = None) -> str:
        file, _, line = at.rpartition(":")
        return f"{symbols.source_path(file, self.root(library))}:{line}"


def folders_of(module: str) -> list[Path]:
    top, *rest = parts = module.replace("-", "_").split(".")
    if not all(part.isidentifier() for part in parts):
        return []
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (spec and spec.submodule_search_locations) or ()
    return [folder for place in places if (folder := Path(place, *rest)).is_dir()]


def _manifests(folder: Path, depth: int = 4) -> Iterator[Path]:
    if (folder / FILE_NAME).is_file() and is_generated(folder / FILE_NAME):
        yield folder
    for child in sorted(folder.iterdir()) if depth else ():
        if child.name.isidentifier() and child.is_dir():
            yield from _manifests(child, depth - 1)


def packages_in(module: str) -> list[Package]:
    """The generated modules at or below `module`. Raises if there is none."""
    found = [Package(one.absolute()) for folder in folders_of(module) for one in _manifests(folder)]
    if found:
        return found
    if module.partition(".")[0] in ("torch", "jax", "numpy"):
        raise UnavailableError(
            f"of the frameworks' own ops only Paddle's are known, not {module}'s."
        )
    if folders_of(module):
        raise UnavailableError(
            f"{module} holds no module built by opwright. In a project's folder, its sources may "
            "hide the installed package: run this from another."
        )
    tops = [
        path.relative_to(entry).parts[0]
        for entry in map(Path, sys.path)
        for pattern in (f"*/{FILE_NAME}", f"*/*/{FILE_NAME}")
        for path in entry.glob(pattern)
        if is_generated(path)
    ]
    hint = suggest(module, tops, "Install its wheel into this environment.")
    raise UnavailableError(f"no module '{module[:200]}' is installed. {hint}")


def find_op(written: str, source: Path | None = None) -> Installed:
    module, _, name = written.strip().replace("::", ".").removeprefix("torch.ops.").rpartition(".")
    if not module:
        raise UnavailableError(f"'{written}' must be a module and an op, as in my_ops.rms_norm")
    if source and not source.is_dir():
        raise UnavailableError(f"--source: {source} is not a folder. Name the project's.")
    packages = packages_in(module)
    having = [package for package in packages if name in package.manifest.ops]
    forward = re.sub(r"(_grad)+$", "", name)
    for package in packages if not having else ():
        gradient = Installed(
            package, forward, source and source.absolute(), (len(name) - len(forward)) // 5
        )
        if package.manifest.is_extension and gradient.kernels():
            return gradient
    if not having:
        known = [op for package in packages for op in package.manifest.ops]
        hint = choices(name, known) if len(known) < 20 else suggest(name, known)
        raise UnavailableError(f"{module} has no op '{name}'. {hint}".strip())
    if len(having) > 1 and having[0].manifest.module != module:
        names = " or ".join(f"{package.manifest.module}.{name}" for package in having)
        raise UnavailableError(f"{module} has several ops '{name}'. Name {names}.")
    package = having[0]
    if base := package.manifest.ops[name].extends:
        return find_op(f"{base}.{name}")
    if source and not (source / (file := package.manifest.ops[name].file)).is_file():
        raise UnavailableError(f"--source: {source} has no {file}. Name the project's folder.")
    return Installed(package, name, source and source.absolute())
