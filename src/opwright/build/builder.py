"""Builds a project into generated modules and their libraries."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import opwright
from opwright import manifest
from opwright.build import coverage, declared
from opwright.build.binary import Binary, read_binary
from opwright.build.diagnose import diagnose
from opwright.build.ninja import run_steps
from opwright.build.report import Reporter, show_size, table
from opwright.build.selection import Needs, select_targets
from opwright.build.workspace import Workspace, workspace
from opwright.codegen.module import module_text, stub_text
from opwright.errors import BuildError, fail_on
from opwright.manifest import Declared, Library, Manifest
from opwright.project.project import Project
from opwright.targets.limits import usable_cores, usable_memory
from opwright.targets.names import Group, group_name
from opwright.targets.rules import show_version

_MEMORY_PER_JOB = {"cpu": 2**30, "cuda": 4 * 2**30}


@dataclass(frozen=True)
class Options:
    targets: str | None = None
    asked_by: str = "--targets"
    jobs: int | None = None
    platform: str | None = None


@dataclass(frozen=True)
class Built:
    """What a build made. Its paths are valid while the build folder is locked."""

    files: dict[str, Path | bytes]  # by path in the wheel
    manifests: list[Manifest]
    binaries: list[Binary]
    machine: str
    folder: Path

    def summary(self) -> str:
        rows = [("Target", "Ops", "Size", "Library")]
        for one in self.manifests:
            for library in one.libraries:
                ops = f"{len({kernel.op for kernel in library.kernels})} of {len(one.ops)}"
                path = f"{one.module.replace('.', '/')}/{library.path}"
                rows.append(("+".join(library.targets), ops, show_size(library.bytes), path))
        return table(rows)


def job_count(asked: int | None, device: str) -> int:
    if asked is None and (written := os.environ.get("MAX_JOBS", "").strip()):
        if not written.isdecimal() or int(written) < 1:
            raise BuildError(f"MAX_JOBS must be a positive number, got '{written}'")
        return int(written)
    return asked or max(1, min(usable_cores(), usable_memory() // _MEMORY_PER_JOB[device]))


@contextlib.contextmanager
def build(project: Project, options: Options, reporter: Reporter) -> Iterator[Built]:
    if sys.platform != "linux":
        raise BuildError(f"opwright builds on Linux only, and this is {sys.platform}.")
    coverage.check_sources(project)
    with workspace(project.root, reporter) as space:
        groups = choose_targets(project, options, space, reporter)
        paths = declared.plan_libraries(project, groups, space)
        heaviest = "cuda" if any(group[0].device == "cuda" for group in groups) else "cpu"
        failures = run_steps(
            project.root, space.folder, space.steps, job_count(options.jobs, heaviest), reporter
        )
        registrations = [one for source in project.sources for one in source.registrations]
        distinct = {failure.output: failure for failure in reversed(failures)}
        fail_on(diagnose(failure, registrations) for failure in distinct.values())
        binaries = {group: read_binary(path) for group, path in paths.items()}
        libraries = [_library(project, group, binary, space) for group, binary in binaries.items()]
        for gap in coverage.gaps(
            project, [target for group in groups for target in group], libraries
        ):
            reporter.note(gap)
        described = Manifest(
            module=project.module,
            distribution=project.name,
            version=project.version,
            built_with=opwright.__version__,
            ops={
                name: Declared(op.at.file, op.at.line, json.loads(op.written))
                for name, op in project.ops.items()
            },
            libraries=libraries,
        )
        ops = list(project.ops.values())
        files: dict[str, Path | bytes] = {
            "__init__.py": module_text(project.module, ops).encode(),
            "__init__.pyi": stub_text(ops).encode(),
            "py.typed": b"",
            manifest.FILE_NAME: described.to_json().encode(),
            **{path.name: path for path in paths.values()},
        }
        inside = {
            f"{project.module.replace('.', '/')}/{name}": content for name, content in files.items()
        }
        yield Built(
            inside,
            [described],
            list(binaries.values()),
            space.compiler.machine,
            project.root / space.folder,
        )


def choose_targets(
    project: Project, options: Options, space: Workspace, reporter: Reporter
) -> list[Group]:
    needs = Needs(
        devices={source.device for source in project.sources},
        minimums={minimum for source in project.sources for minimum in source.minimums},
        has_code_for=lambda target: coverage.has_kernels(project, target),
    )
    selection = select_targets(
        options.targets,
        options.asked_by,
        project.settings,
        needs,
        space.compiler.machine,
        space.find_toolkit,
    )
    targets = [target for group in selection.groups for target in group]
    reporter.say(
        f"Targets: {', '.join(map(group_name, selection.groups))} (from {selection.origin})"
    )
    for note in (*selection.notes, *coverage.unbuilt_sources(project, targets)):
        reporter.note(note)
    fail_on(
        f"{target} was asked for by {selection.origin}, but no kernel under "
        f"kernels/{target.device}/ is for it. Add one, or remove the target."
        for target in targets
        if not needs.has_code_for(target)
    )
    uses_cuda = any(target.device == "cuda" for target in targets)
    reporter.say(f"Compilers: {space.compiler}{f', {space.toolkit}' if uses_cuda else ''}")
    return selection.groups


def _library(project: Project, group: Group, binary: Binary, space: Workspace) -> Library:
    is_cuda = group[0].device == "cuda"
    compiled = [
        t for t in group if any(s.language == "cuda" and s.is_for(t) for s in project.sources)
    ]
    if missing := [target.name for target in compiled if target not in binary.images]:
        found = ", ".join(map(str, binary.images)) or "none"
        raise BuildError(
            f"{binary.path} should hold code for {', '.join(missing)}, and holds {found}. "
            "Check nvcc-flags and NVCC_APPEND_FLAGS."
        )
    limit = project.settings.max_library_size
    if limit is not None and binary.bytes > limit:
        advice = (
            "Give each target of the group its own library"
            if len(group) > 1
            else "Register fewer dtypes"
        )
        raise BuildError(
            f"{binary.path.name} is {show_size(binary.bytes)}, and max-library-size is "
            f"{show_size(limit)}. {advice}, or raise the limit."
        )
    return Library(
        path=binary.path.name,
        targets=[target.name for target in group],
        bytes=binary.bytes,
        crc32=binary.crc32,
        abi=manifest.KERNEL_ABI,
        toolkit=show_version(space.toolkit.version) if is_cuda else None,
        images=[image.name for image in binary.images],
        kernels=coverage.winners(project, group, binary),
    )
