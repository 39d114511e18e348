"""`backward: auto` as a part of the build, in two rounds.

The first compiles the portable sources and runs the tracer. The second compiles what that has
found, for each target.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable
from typing import NamedTuple

from opwright import backends
from opwright.backends.cpu.compiler import find_compiler
from opwright.backends.portable import PORTABLE
from opwright.backends.targets import Group
from opwright.build.derive.checks import portable_sources, refusals, source_of
from opwright.build.derive.family import Family
from opwright.build.derive.source import source_text
from opwright.build.derive.tracing import ENGINE, FOR_PLUGINS, Tracer
from opwright.build.engine.step import Step
from opwright.build.engine.workspace import Workspace
from opwright.build.languages import CXX, Compilation
from opwright.build.support import CPU_LOOPS, Support
from opwright.errors import BuildError, fail_on
from opwright.manifest import Declared
from opwright.project.project import Project
from opwright.project.settings import Flags
from opwright.project.sources import Source
from opwright.util.digests import slug

_FOR_CPUS = ("derive/devices/cpu.cc", "derive/devices/cpu_sums.cc")

# Plans to compile one of the project's sources in a workspace, and returns the object.
PlanSource = Callable[[Workspace, Source, Group], str]


class Additions(NamedTuple):
    """What a library needs for its derived ops."""

    folders: list[list[str]]
    objects: list[str]
    support: list[str]


class Derivation:
    def __init__(
        self, project: Project, space: Workspace, support: Support, plan_source: PlanSource
    ) -> None:
        fail_on(refusals(project))
        self._project = project
        self._space = space
        self._support = support
        self._plan_source = plan_source
        self._families: dict[Source, list[Family]] = {}
        self._own_space = space
        self.own_support = support
        if space.compiler.machine != os.uname().machine:  # the tracer runs here
            self._own_space = Workspace(space.root, f"{space.folder}/for-build")
            self._own_space.compiler = find_compiler("CXX_FOR_BUILD")
            self._own_space.steps = space.steps
            self.own_support = Support(self._own_space)
            self.own_support.copy_headers()
        self._tracer = Tracer(project, self._own_space, self.own_support)
        self._tracer.plan(self._recorded(self._own_space))

    def _recorded(self, space: Workspace) -> list[list[str]]:
        """The portable sources as they are for plugins, with records that only capture.cc finds."""
        folders: dict[str, list[str]] = {}
        for source in portable_sources(self._project):
            compiled = self._plan_source(space, source, (PORTABLE,))
            renamed = f"{space.folder}/derived/{slug(source.path)}.o"
            option = "--rename-section=opwright_kernels=opwright_recorded"
            command = (space.binutils["objcopy"], option, compiled, renamed)
            space.steps[renamed] = Step(renamed, (compiled,), command, f"prepare {source.path}")
            space.sources[renamed] = source.path
            folders.setdefault(os.path.dirname(source.path), []).append(renamed)
        return list(folders.values())

    def declare(self) -> Project:
        """After the first round: the project with its derived ops."""
        project = self._project
        ops = dict(project.ops)
        taken_names = set(ops)
        problems: list[str] = []
        for name, trace in self._tracer.read().items():
            try:
                family = Family(project.ops[name], trace, taken_names)
            except BuildError as error:
                problems += error.problems
                continue
            source = source_of(project, family.traced)
            assert source
            self._families.setdefault(source, []).append(family)
            ops[name] = family.forward
            ops |= {member.op.name: member.op for member in family.members}
        fail_on(problems)
        return dataclasses.replace(project, ops=ops)

    @property
    def families(self) -> list[Family]:
        return [family for families in self._families.values() for family in families]

    def declared(self) -> dict[str, Declared]:
        """The manifest's entries for the derived ops."""
        entries = {}
        for family in self.families:
            at = family.forward.at
            for member in family.members:
                entries[member.op.name] = Declared(
                    at.file,
                    at.line,
                    json.loads(member.op.written),
                    derived_from=family.forward.name,
                    steps=family.listing() if member is family.members[0] else None,
                )
        return entries

    def additions(self, group: Group) -> Additions:
        space = self._space
        target = group[0]
        sources = [source for source in self._families if source.is_for(target)]
        if not sources:  # a plugin's own library: its device runs those of `portable`
            return Additions([], [], [])
        language = sources[0].language_for(target)
        toolchain = space.toolchain(backends.of(target))
        flags = Flags(include_dirs=(self._support.headers,), cxx_flags=toolchain.portable_flags())
        own = self._project.settings.flags
        flags += Flags(
            cxx_flags=own.cxx_flags, nvcc_flags=own.nvcc_flags, hipcc_flags=own.hipcc_flags
        )

        def plan(path: str, shown: str) -> str:
            return language.plan(space, Compilation(path, flags, group, shown, is_exact=True))

        generated = []
        for source in sources:
            text = source_text(source, self._families[source])
            generated.append(
                plan(space.write(f"derived/{slug(source.path)}.cc", text), source.path)
            )
        additions = Additions([generated, *self._recorded(space)], [], list(ENGINE))
        if backends.of(target).runs_programs:
            additions.support.append(FOR_PLUGINS)
        elif language is CXX:
            additions.support.extend((*_FOR_CPUS, *CPU_LOOPS))
        else:
            path = f"{self._support.headers}/opwright/derive/devices/gpu.cc"
            additions.objects.append(plan(path, "(backward: auto)"))
        return additions
