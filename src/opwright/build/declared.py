"""Plans the libraries of the declared ops."""

from __future__ import annotations

import os
from pathlib import Path

import opwright
from opwright.build import commands
from opwright.build.workspace import Workspace, slug
from opwright.codegen.signatures import signatures_header
from opwright.project.project import Project
from opwright.project.settings import Flags
from opwright.project.sources import Source
from opwright.targets.names import Group, baseline, group_name

_EXPORTS = "{ global: opwright_library; local: *; };\n"


def library_name(group: Group) -> str:
    return f"lib-{group_name(group)}.so"  # the dash keeps Python from taking it for a module


def plan_libraries(project: Project, groups: list[Group], space: Workspace) -> dict[Group, Path]:
    headers = Path(opwright.__file__).with_name("include")
    for header in sorted(path for path in headers.rglob("*") if path.is_file()):
        # Copied, so that a fresh build environment with the same opwright recompiles nothing.
        space.write(f"include/{header.relative_to(headers)}", header.read_bytes())
    include_dirs = {}
    for source in project.sources:
        text = signatures_header(source.path, {one.op for one in source.registrations}, project.ops)
        header_path = space.write(f"signatures/{slug(source.path)}/opwright_signatures.h", text)
        include_dirs[source] = [f"{space.folder}/include", os.path.dirname(header_path), "kernels"]
    return {group: _library(project, group, include_dirs, space) for group in groups}


def _library(
    project: Project, group: Group, include_dirs: dict[Source, list[str]], space: Workspace
) -> Path:
    flags, device = project.settings.flags, group[0].device
    folders: dict[str, list[str]] = {}
    for source in project.sources:
        members = tuple(target for target in group if source.is_for(target))
        if not members:
            continue
        if source.language == "cuda":
            command = commands.cuda_command(space, flags, members, include_dirs[source])
            compiled = space.compile(source.path, command, group_name(members), space.toolkit)
        else:
            command = commands.host_command(
                space, flags, group[0], source.language, include_dirs[source]
            )
            compiled = space.compile(
                source.path, command, group[0].name if device == "cpu" else "cuda", space.compiler
            )
        folders.setdefault(os.path.dirname(source.path), []).append(compiled)
    exports = space.write("exports.map", _EXPORTS)
    command = [
        *commands.link_command(space, flags),
        "-Wl,-z,defs",
        "-Xlinker",
        f"--version-script={exports}",
    ]
    if device == "cuda":
        command.append("-Wl,--wrap=__cudaPushCallConfiguration")
    return space.link(
        library_name(group),
        f"link {group_name(group)} ({device})",
        command,
        commands.link_libraries(space, flags, device),
        list(folders.values()),
        [_entry(device, space)],
        [exports, *commands.linked_files(space, flags)],
    )


def _entry(device: str, space: Workspace) -> str:
    """Built for the baseline, so that all the libraries of a device share one object."""
    include = f"{space.folder}/include"
    command = commands.host_command(
        space, Flags(), baseline(space.compiler.machine), "c++", [include]
    )
    command += ["-O1", *(["-DOW_ENTRY_CUDA"] if device == "cuda" else [])]
    return space.compile(f"{include}/opwright/detail/entry.cc", command, device, space.compiler)
