"""The [project] table as the files of a .dist-info folder."""

from __future__ import annotations

import dataclasses

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pyproject_metadata import ConfigurationError, StandardMetadata

import opwright
from opwright import plugins
from opwright.build.extensions.framework import DISTRIBUTIONS, find_framework
from opwright.errors import BuildError, fail_on
from opwright.project.project import Project


@dataclasses.dataclass(frozen=True)
class Metadata:
    stem: str  # my_ops-0.1.0
    files: dict[str, bytes]  # inside .dist-info
    read_from: list[str]  # the project's files that it was made from

    @property
    def folder(self) -> str:
        return f"{self.stem}.dist-info"


def _parse(project: Project) -> StandardMetadata:
    try:
        return StandardMetadata.from_pyproject(
            project.pyproject, project.root, allow_extra_keys=False, all_errors=True
        )
    except ExceptionGroup as group:
        raise BuildError(
            "\n".join(f"pyproject.toml: {error}" for error in group.exceptions)
        ) from None
    except ConfigurationError as error:
        raise BuildError(f"pyproject.toml: {error}") from None
    except UnicodeDecodeError:
        raise BuildError(
            "pyproject.toml: the readme or licence that it names is not UTF-8. Save it as UTF-8."
        ) from None


def _framework_requirements(project: Project, named: set[str]) -> list[Requirement]:
    """The framework that each extension is built against. Paddle has two names on PyPI, and the one
    among the project's own dependencies wins."""
    pins = []
    for extension in project.extensions:
        framework = find_framework(extension)
        name = next(
            (one for one in DISTRIBUTIONS[framework.name] if one in named), framework.distribution
        )
        pins.append(
            f"{name}>={framework.oldest(extension)}"
            if extension.stable
            else f"{name}=={framework.version}"
        )
    return [Requirement(pin) for pin in dict.fromkeys(pins)]


def read_metadata(project: Project, *, for_wheel: bool = True) -> Metadata:
    standard = _parse(project)
    fail_on(
        f"pyproject.toml: '{field}' is dynamic, and opwright computes no metadata. "
        "Write it under [project]."
        for field in standard.dynamic
    )
    if standard.readme:
        standard.readme = dataclasses.replace(
            standard.readme, text=standard.readme.text.removeprefix("\ufeff")
        )
    standard.dependencies.append(Requirement(f"opwright>={opwright.__version__}"))
    if for_wheel:
        named = {str(canonicalize_name(requirement.name)) for requirement in standard.dependencies}
        bases = {base.distribution for base in project.extended.values()}
        standard.dependencies += [
            Requirement(base) for base in sorted(bases) if canonicalize_name(base) not in named
        ]
        standard.dependencies += _framework_requirements(project, named)
    elif project.extensions:
        standard.dynamic_metadata = ["Requires-Dist"]
    files = {"METADATA": bytes(standard.as_rfc822())}
    groups = {
        "console_scripts": standard.scripts,
        "gui_scripts": standard.gui_scripts,
        **standard.entrypoints,
    }
    if project.device:
        groups[plugins.GROUP] = {
            **groups.get(plugins.GROUP, {}),
            project.device.name: f"{project.device.module}:PLUGIN",
        }
    sections = [
        f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items())
        for group, entries in groups.items()
        if entries
    ]
    if sections:
        files["entry_points.txt"] = "\n".join(sections).encode()
    licences = [path.as_posix() for path in standard.license_files or []]
    files |= {f"licenses/{path}": (project.root / path).read_bytes() for path in licences}
    parts = (getattr(part, "file", None) for part in (standard.readme, standard.license))
    read_from = licences + [path.relative_to(project.root).as_posix() for path in parts if path]
    return Metadata(
        f"{canonicalize_name(standard.name).replace('-', '_')}-{standard.version}", files, read_from
    )
