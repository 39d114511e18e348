"""Finds the manifests in a wheel, a folder or an installed package."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path

from opwright.dist.reading import manifests_in, open_wheel
from opwright.errors import UnavailableError
from opwright.manifest import FILE_NAME, Manifest
from opwright.project.python import is_generated
from opwright.project.walk import is_output, walk
from opwright.runtime.package import Package, check_file


def find_manifests(subject: str) -> list[Manifest]:
    """Raises if there is none, or if a library that one lists is missing or damaged."""
    path = Path(subject)
    wheels = [*path.glob("*.whl"), *path.glob("dist/*.whl")] if path.is_dir() else []
    stems = {wheel: wheel.name.partition("-")[0] for wheel in wheels}
    wheels = [
        w for w in wheels if not any(stems[w].startswith(f"{s}_") for s in stems.values())
    ]  # parts
    if len(wheels) > 1:
        raise UnavailableError(
            f"{subject} has several wheels. Name one: {', '.join(map(str, sorted(wheels)))}"
        )
    if wheels or path.is_file() or path.suffix == ".whl":
        manifests = _in_wheel(wheels[0] if wheels else path)
    else:
        folders = _installed(subject) or ([path] if path.is_dir() else None)
        if folders is None:
            raise UnavailableError(
                f"'{subject}' is not a wheel, a folder or an installed module. Check its spelling."
            )
        files = (
            f
            for folder in folders
            if folder.is_dir()
            for f in walk(folder, functools.partial(_skip, folder))
        )
        manifests = [_in_folder(f.parent) for f in files if f.name == FILE_NAME and is_generated(f)]
    if not manifests:
        raise UnavailableError(
            f"{subject} holds no module built by opwright. "
            "Name a built wheel or an installed package, and for a split one, its base."
        )
    return manifests


def _skip(folder: Path, path: Path) -> bool:
    return is_output(folder, path) or not path.exists()


def _installed(name: str) -> list[Path] | None:
    module = name.replace("-", "_")
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        return None
    except Exception as error:  # finding a.b imports a, which is the user's code
        raise UnavailableError(f"importing the package of {module} failed: {error!r}") from None
    return (
        [Path(folder) for folder in spec.submodule_search_locations or [spec.origin or ""]]
        if spec
        else None
    )


def _in_folder(folder: Path) -> Manifest:
    manifest = Package(folder).manifest
    for library in manifest.libraries:
        if not library.part or (folder / library.path).exists():
            check_file(folder / library.path, library)
    return manifest


def _in_wheel(path: Path) -> list[Manifest]:
    with open_wheel(path) as wheel:
        return manifests_in(wheel)
