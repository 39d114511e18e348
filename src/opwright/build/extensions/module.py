"""An extension as a part of the build: its targets, its libraries and its module."""

from __future__ import annotations

import collections
import json
import re
import signal
import sys
from typing import Any

from opwright.build.binary import read_binary
from opwright.build.compiler import ask
from opwright.build.extensions import listing, origins, symbols
from opwright.build.extensions.framework import find_framework
from opwright.build.extensions.plan import Planned, plan_libraries
from opwright.build.extensions.units import Sources
from opwright.build.libraries import Module, describe_library, make_manifest
from opwright.build.report import Reporter
from opwright.build.workspace import Workspace, digest
from opwright.codegen.extension import module_text, stub_text
from opwright.errors import BuildError, fail_on
from opwright.manifest import Declared, Export, Kernel, Library, Linkage
from opwright.project.extensions import Extension
from opwright.project.project import Project
from opwright.targets.names import Group, Target, baseline, group_name

_Listing = dict[str, Any]  # what listing.py found in one library


class ExtensionPart:
    def __init__(
        self, extension: Extension, project: Project, space: Workspace, reporter: Reporter
    ) -> None:
        self.extension, self.project, self.space, self.reporter = (
            extension,
            project,
            space,
            reporter,
        )
        self.devices = set(extension.devices)
        self.minimums = {when.minimum for when in extension.whens if when.minimum}
        self.sources = Sources(extension, space, reporter)
        self.framework = find_framework(extension)
        self.planned: list[Planned] = []

    def has_code_for(self, target: Target) -> bool:
        return target.device in self.devices

    def plan(self, groups: list[Group]) -> None:
        module, framework = self.extension.module, self.framework
        own = [group for group in groups if self.has_code_for(group[0])]
        if not own and self.devices == {"cpu"}:
            own = [(baseline(self.space.compiler.machine),)]
            self.reporter.note(f"{module} has only CPU code, and is built for {own[0][0]}")
        if not own:
            self.reporter.note(
                f"{module} is not built: no target is for {' or '.join(sorted(self.devices))}"
            )
            return
        cuda = f" for CUDA {framework.cuda}" if framework.cuda else ", a CPU build"
        self.reporter.say(f"{module}: against {framework.distribution} {framework.version}{cuda}")
        if (
            framework.cuda
            and any(group[0].device == "cuda" for group in own)
            and int(framework.cuda.partition(".")[0]) != self.space.toolkit.version[0]
        ):
            raise BuildError(
                f"{module}: {framework.name} was built for CUDA {framework.cuda}, and the toolkit "
                f"is {self.space.toolkit}. Set CUDA_HOME to one of the same major version."
            )
        for when in self.extension.whens:
            if not any(when in self.sources.holding(target) for group in own for target in group):
                self.reporter.note(f"{when.at}: this 'when' of {module} holds for no target")
        self.planned = plan_libraries(self.sources, framework, own)

    def finish(self) -> Module | None:
        if not self.planned:
            return None
        extension, space = self.extension, self.space
        binaries = [read_binary(library.path) for library in self.planned]
        folders = [
            f for library in self.planned for f in self.sources.flags(library.group).library_dirs
        ]
        environment = symbols.search_path(self.framework, folders, space)
        absent = [
            symbols.absent_symbols(
                one.path,
                self._subject(one),
                one.group[0].device,
                self.framework,
                environment,
                space,
            )
            for one in self.planned
        ]
        extra = []
        if any(absent):
            extra = [
                symbols.link_absent(
                    extension.module,
                    list({s for each in absent for s in each}),
                    self.framework,
                    space,
                )
            ]
        inits = [self._init(library) for library in self.planned]
        jobs = [
            {
                "path": str(one.path),
                "init": init,
                "absent": str(extra[0]) if lacks else None,
                "crc32": binary.crc32,
            }
            for one, init, lacks, binary in zip(self.planned, inits, absent, binaries, strict=True)
        ]
        listings = self._listings(jobs, environment)
        libraries = []
        places: dict[str, str] = {}
        stubs: dict[str, list[str] | None] = {}
        for one, binary, found, init, lacks in zip(
            self.planned, binaries, listings, inits, absent, strict=True
        ):
            exports = _exports(found)
            if not exports and not found["ops"]:
                macros = "PD_BUILD_OP" if extension.framework == "paddle" else "TORCH_LIBRARY"
                raise BuildError(
                    f"{extension.at}: {self._subject(one)} registers no op. "
                    f"Add the source with its {macros} or PYBIND11_MODULE, or set 'devices'."
                )
            kernels = self._kernels(one, exports)
            linkage = self._linkage(one, found, exports, init, bool(lacks))
            compiled = {t for unit in one.objects if unit.language == "cuda" for t in unit.members}
            libraries.append(
                describe_library(self.project, one.group, binary, compiled, kernels, space, linkage)
            )
            places |= {kernel.op: kernel.source for kernel in kernels}
            stubs |= {name: _parameters(name, export, found) for name, export in exports.items()}
        self._note_gaps(libraries)
        ops = {
            name: Declared(at.rpartition(":")[0], int(at.rpartition(":")[2]), {})
            for name, at in sorted(places.items())
        }
        manifest = make_manifest(self.project, extension.module, ops, libraries)
        return Module(
            manifest,
            module_text(extension.module),
            stub_text(stubs),
            binaries + [read_binary(path) for path in extra],
        )

    def _subject(self, library: Planned) -> str:
        return f"{self.extension.module} for {group_name(library.group)}"

    def _init(self, library: Planned) -> str | None:
        """The name of the Python module inside the library, if there is one."""
        defined = symbols.dynamic_symbols(library.path, self.space, defined=True)
        names = [
            symbol.removeprefix("PyInit_") for symbol in defined if symbol.startswith("PyInit_")
        ]
        if len(names) > 1 and self.extension.name not in names:
            raise BuildError(
                f"{self.extension.at}: {self._subject(library)} holds the modules "
                f"{' and '.join(names)}. Set 'name' to one."
            )
        return self.extension.name if self.extension.name in names else next(iter(names), None)

    def _listings(self, jobs: list[dict[str, Any]], environment: dict[str, str]) -> list[_Listing]:
        extension = self.extension
        job = {"framework": extension.framework, "module": extension.module, "libraries": jobs}
        name = f"libraries/{extension.module}/listing"
        answer = (
            self.space.root
            / f"{self.space.folder}/{name}-{digest(repr((job, self.framework.version)))}.json"
        )
        if not answer.is_file():
            self.reporter.say(f"list the ops of {extension.module}")
            written = self.space.write(f"{name}.json", json.dumps(job | {"answer": str(answer)}))
            ask(
                [sys.executable, "-P", "-m", listing.__name__, str(self.space.root / written)],
                environment,
            )
        found: list[_Listing] = json.loads(answer.read_text())
        for index, (library, outcome) in enumerate(zip(self.planned, found, strict=True)):
            if outcome.get("status") == -signal.SIGILL:  # built for a newer CPU than this one
                found[index] = next(
                    (
                        f
                        for other, f in zip(self.planned, found, strict=True)
                        if "status" not in f and self._alike(other, library)
                    ),
                    outcome,
                )
            if "status" in found[index] or found[index]["taken"]:
                answer.unlink()
                raise BuildError(self._load_failure(library, found[index]))
        return found

    def _alike(self, one: Planned, other: Planned) -> bool:
        return one.group[0].device == other.group[0].device and self.sources.holding(
            one.group[0]
        ) == self.sources.holding(other.group[0])

    def _load_failure(self, library: Planned, outcome: _Listing) -> str:
        subject = self._subject(library)
        if outcome.get("taken"):
            return (
                f"{subject} registers {', '.join(outcome['taken'])}, which {self.framework.name} "
                "already has. Rename it."
            )
        if outcome["status"] == -signal.SIGILL:
            return (
                f"{subject} cannot be loaded on this CPU, so its ops cannot be listed. "
                f"Build on a CPU that has {library.group[0]}."
            )
        places = collections.defaultdict(list)
        for mention in origins.mentions(library, self.sources):
            if mention.is_paddle_op:
                places[mention.name].append(mention.at)
        twice = [
            f"{at[1]}: the op '{name}' of {subject} is registered twice: also at {at[0]}. "
            "Rename one, or gate them with 'when'."
            for name, at in places.items()
            if len(at) > 1
        ]
        said = re.split(r"\nException raised from|\n-+\nC\+\+ Traceback", outcome["said"].strip())[
            0
        ]
        hint = (
            "An op or namespace is registered twice: remove one."
            if re.search("multiple times|Only a single", said)
            else "Fix that, and build again."
        )
        return "\n".join(twice) or (
            f"{subject} failed as it was loaded (status "
            f"{outcome['status']}):\n{said[-3000:]}\n{hint}"
        )

    def _kernels(self, library: Planned, exports: dict[str, Export]) -> list[Kernel]:
        mentions = list(origins.mentions(library, self.sources))
        kernels = []
        for name in exports:
            own = [mention for mention in mentions if mention.name == name]
            at = own[0].at if own else self.extension.at
            kernels += [
                Kernel(name, t.name, [0], at, -1, "")
                for t in library.group
                if all(t in m.targets for m in own)
            ]
        return kernels

    def _linkage(
        self,
        library: Planned,
        found: _Listing,
        exports: dict[str, Export],
        init: str | None,
        lacks: bool,
    ) -> Linkage:
        extension, framework = self.extension, self.framework
        needed = symbols.dynamic_symbols(library.path, self.space, defined=False)
        if extension.stable:
            unstable = symbols.demangled(
                [s for s in needed if symbols.is_frameworks_cxx(s)][:3], self.space
            )
            fail_on(
                f"{extension.at}: {extension.module} uses {name}, which is outside torch's stable "
                "ABI. Set stable-abi = false."
                for name in unstable
            )
        python = (
            f"cp{sys.version_info[0]}{sys.version_info[1]}"
            if init or any(map(symbols.is_pythons, needed))
            else None
        )
        limited = any(
            "Py_LIMITED_API" in flag for flag in extension.flags.defines + extension.flags.cxx_flags
        )
        return Linkage(
            name=framework.name,
            version=framework.oldest(extension) if extension.stable else framework.version,
            stable=extension.stable,
            cxx11_abi=framework.cxx11_abi,
            cuda=framework.cuda,
            python="abi3" if python and limited and not found["functions"] else python,
            init=init,
            absent=symbols.ABSENT if lacks else None,
            registers=list(found["ops"]),
            namespaces=found["namespaces"],
            exports=exports,
        )

    def _note_gaps(self, libraries: list[Library]) -> None:
        have = {(kernel.op, kernel.target) for library in libraries for kernel in library.kernels}
        targets = [target for library in libraries for target in library.targets]
        lacking = collections.defaultdict(list)
        for op in sorted({op for op, _ in have}):
            lacking[", ".join(target for target in targets if (op, target) not in have)].append(op)
        for names, ops in lacking.items():
            if names:
                self.reporter.note(
                    f"{self.extension.module} lacks "
                    f"{', '.join(ops[:8])}{', ...' * (len(ops) > 8)} for {names}"
                )


def _exports(found: _Listing) -> dict[str, Export]:
    """A pybind11 function and the op of its name, with or without `static_op_`, are one."""
    ops: dict[str, str] = {}
    for registered in sorted(found["ops"], key=lambda name: not name.startswith("static_op_")):
        if found["ops"][registered] is not None:
            name = registered.rpartition("::")[2].removeprefix("static_op_")
            if name in ops:
                ops[ops[name].replace("::", "_")] = ops[name]
                name = name if "::" not in registered else registered.replace("::", "_")
            ops[name] = registered
    members = [*found["functions"], *found["values"]]
    return {name: Export(name in members, ops.get(name)) for name in sorted({*members, *ops})}


def _parameters(name: str, export: Export, found: _Listing) -> list[str] | None:
    """For the stubs. None is for something that is no function."""
    if name in found["values"]:
        return None
    listed = found["functions"][name] if export.member else found["ops"][export.op]
    return ["*args", "**kwargs"] if listed is None else list(listed)
