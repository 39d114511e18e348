"""The installed packages that add kernels to another package's ops.

Each ships the empty file opwright_extends/BASE/MODULE. Looking for those costs far less than
reading every distribution's entry points, and every package's first call must look.
"""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from opwright.errors import UnavailableError
from opwright.manifest import EXTENDS_FOLDER, FILE_NAME, Library, Manifest, damaged, parse_manifest


def _installed(base: str) -> Iterator[tuple[str, Path]]:
    seen = set()
    for entry in map(os.fspath, sys.path):
        marks = os.path.join(entry, EXTENDS_FOLDER, base)
        for module in sorted(os.listdir(marks)) if os.path.isdir(marks) else ():
            if module not in seen:
                seen.add(module)
                yield module, Path(entry, *module.split(".")).absolute()


def _changes(ours: dict[str, object], theirs: dict[str, object]) -> list[str]:
    """The order of arguments and types matters, and the wording of `doc` does not."""
    return [
        key
        for key in {**ours, **theirs}
        if key != "doc" and repr(ours.get(key)) != repr(theirs.get(key))
    ]


def added_libraries(base: Manifest) -> tuple[list[Library], dict[str, dict[str, str]]]:
    """The libraries with their whole paths, and for each op, the modules refused and why."""
    libraries, refused = list[Library](), dict[str, dict[str, str]]()
    for module, folder in _installed(base.module):
        try:
            try:
                manifest = parse_manifest(
                    (folder / FILE_NAME).read_bytes(), str(folder / FILE_NAME)
                )
            except OSError as error:
                raise damaged(str(folder / FILE_NAME), error.strerror) from None
        except UnavailableError as error:
            for name in base.ops:
                refused.setdefault(name, {})[module] = f"is refused: {error}"
            continue
        fitting = set()
        for name, declared in manifest.ops.items():
            if declared.extends != base.module or name not in base.ops:
                continue
            if changes := _changes(base.ops[name].declaration, declared.declaration):
                refused.setdefault(name, {})[module] = (
                    f"is refused: the declaration of {name} has changed since it was built, in "
                    f"'{changes[0]}'. Rebuild {manifest.distribution} against {base.distribution} "
                    f"{base.version}."
                )
            else:
                fitting.add(name)
        libraries += [
            dataclasses.replace(one, path=str(folder / one.path), kernels=kernels)
            for one in manifest.libraries
            if (kernels := [kernel for kernel in one.kernels if kernel.op in fitting])
        ]
    return libraries, refused
