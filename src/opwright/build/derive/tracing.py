"""Builds and runs include/opwright/derive/tracer.cc, and reads what it has found."""

from __future__ import annotations

import importlib
import json
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opwright import backends
from opwright.backends.portable import PORTABLE
from opwright.backends.portable.opcodes import KINDS
from opwright.build.derive.checks import can_be_traced, cannot_derive, portable_sources, source_of
from opwright.build.derive.programs import Program, read_program
from opwright.build.derive.samples import op_with_samples, values_of
from opwright.build.engine.step import Step
from opwright.build.engine.workspace import Workspace
from opwright.build.link import commands
from opwright.build.support import Support
from opwright.errors import BuildError
from opwright.project.project import Project
from opwright.schema.model import Op, Param
from opwright.schema.samples import Infer
from opwright.util.files import read_text

# What every program that derives gradients links.
ENGINE = ("portable/plan.cc", "portable/record.cc", "derive/engine.cc")
FOR_PLUGINS = "derive/devices/plugin.cc"
_PORT_SUFFIXES = ("", "_grad", "_grad")  # of each value's three ports
_INCOMING = 1


@dataclass(frozen=True)
class Trace:
    """What the sample calls of one op have shown."""

    combinations: list[int]  # those that its kernel took a call for
    failure: str  # why it refused a call, if it did
    crash: str  # the shapes of a call on which its host code has touched a tensor's memory
    refusal: str  # why it cannot be derived
    lost: dict[Param, str]  # the arguments that have no gradient, and why
    saved: list[Param]
    is_complete: bool  # the calls have reached every step
    programs: list[Program]  # to be compiled
    listing: list[Program]  # those of one call
    buffer_names: dict[int, str]


class Tracer:
    def __init__(self, project: Project, space: Workspace, support: Support) -> None:
        self._project = project
        self._space = space
        self._support = support
        self._output = f"{space.folder}/derived/traces.json"
        # The other ops of a file are called too, or their steps would seem never to be reached.
        files = [source_of(project, op) for op in project.derived_ops]
        self._ops = [
            op
            for op in project.own_ops
            if source_of(project, op) in files and can_be_traced(op)
            if op in project.derived_ops or not (op.infer or op.effects)
        ]

    def plan(self, recorded: Sequence[Sequence[str]]) -> None:
        """`recorded` has the objects of the portable sources, by folder."""
        space = self._space
        flags = self._project.settings.flags
        backend = backends.of(PORTABLE)
        command = [word for word in commands.link_command(space, flags) if word != "-shared"]
        for folder in flags.library_dirs:
            command += ["-Xlinker", "-rpath", "-Xlinker", folder]
        program = commands.plan_link(
            space,
            "tracer",
            "link the tracer of 'backward: auto'",
            command=command,
            libraries=commands.library_flags(space, flags, backend),
            objects=[
                self._support.entry(space.toolchain(backend).entry),
                *map(self._support.part, (*ENGINE, FOR_PLUGINS, "derive/tracer.cc")),
            ],
            isolated_folders=recorded,
        )
        path = f"{space.folder}/libraries/{program.name}"
        samples = space.write("derived/samples.txt", self._samples())
        space.steps[self._output] = Step(
            self._output, (path, samples), (path, samples, self._output), "derive gradients"
        )

    def _samples(self) -> str:
        project = self._project
        lines = [[len(self._ops)]]
        for op in self._ops:
            source = source_of(project, op)
            assert source
            text = "".join(read_text(project.root / path, path) for path in source.reads)
            lines.append(op_with_samples(op, op in project.derived_ops, text, _infer(project, op)))
        return "".join(f"{' '.join(map(str, numbers))}\n" for numbers in lines)

    def read(self) -> dict[str, Trace]:
        """After the steps have run."""
        project = self._project
        written = json.loads((self._space.root / self._output).read_text(errors="replace"))
        shared = {source.path for source in portable_sources(project) if not source.registrations}
        traces = {}
        for op, entry in zip(self._ops, written["ops"], strict=True):
            source = source_of(project, op)
            if op not in project.derived_ops or source is None:
                continue
            is_complete = not {source.path, *shared}.intersection(written["unreached"])
            traces[op.name] = _trace(op, entry, is_complete)
        return traces


def _infer(project: Project, op: Op) -> Infer:
    if op.infer is None:
        return None
    module, _, name = op.infer.partition(":")
    stem = module.replace(".", "/")
    file = project.python.get(f"{stem}.py") or project.python.get(f"{stem}/__init__.py")
    try:
        members = runpy.run_path(str(file)) if file else vars(importlib.import_module(module))
        function: Infer = members[name]
    except Exception as error:
        reason = (
            f"the build cannot load {op.infer} ({type(error).__name__}: {error}). Keep that "
            "function in a file that imports neither the ops nor other files of the project."
        )
        raise BuildError(cannot_derive(op, reason)) from error
    return function


def _trace(op: Op, written: Mapping[str, Any], is_complete: bool) -> Trace:
    values = values_of(op)
    lost = {
        values[value]: (
            f"step {step} (ow::{KINDS[kind]}) would need the old value of '{values[old].name}', "
            "which the op overwrites"
        )
        for value, (old, step, kind) in written["lost"]
    }
    buffer_names: dict[int, str] = {}
    for port, buffers in enumerate(written["ports"]):
        value, role = divmod(port, len(_PORT_SUFFIXES))
        suffix = _PORT_SUFFIXES[role] + ("_in" if values[value].mut and role == _INCOMING else "")
        buffer_names |= dict.fromkeys(buffers, values[value].name + suffix)
    return Trace(
        combinations=written["combinations"],
        failure=written["failure"],
        crash=written["crash"],
        refusal=written["refusal"],
        lost=lost,
        saved=[values[value] for value in written["saved"]],
        is_complete=is_complete,
        programs=list(map(read_program, written["programs"])),
        listing=list(map(read_program, written["listing"])),
        buffer_names=buffer_names,
    )
