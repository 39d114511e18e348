"""An extension as a part of the build: its targets, its libraries and its module."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterator

from opwright import backends
from opwright.backends.targets import Group, Target, TargetError
from opwright.build.engine.workspace import Workspace
from opwright.build.extensions import origins, symbols
from opwright.build.extensions.framework import find_framework
from opwright.build.extensions.inventory import Inventory, take_inventories
from opwright.build.extensions.plan import Planned, plan_libraries
from opwright.build.extensions.units import Sources
from opwright.build.libraries import Module, describe_library, make_manifest
from opwright.build.link.binary import read_binary
from opwright.build.link.sizes import within_limit
from opwright.build.report import Reporter
from opwright.codegen.extension import module_text, stub_text
from opwright.errors import BuildError, fail_on
from opwright.manifest import Kernel, Library, Linkage, extension_ops
from opwright.project.extensions import Extension
from opwright.project.project import Project
from opwright.project.scan import definition_of
from opwright.util.cxx_names import demangled
from opwright.util.text import first_few


class ExtensionPart:
    def __init__(
        self, extension: Extension, project: Project, space: Workspace, reporter: Reporter
    ) -> None:
        self.devices = set(extension.devices)
        self.minimums = {when.minimum for when in extension.whens if when.minimum}
        self.extension = extension
        self.project = project
        self.space = space
        self.reporter = reporter
        self.sources = Sources(extension, space, reporter)
        self.framework = find_framework(extension)
        self.planned: list[Planned] = []

    def has_code_for(self, target: Target) -> bool:
        return target.device in self.devices

    def plan(self, groups: list[Group]) -> None:
        module = self.extension.module
        own = [group for group in groups if self.has_code_for(group[0])]
        if not own and self.devices == {backends.HOST.name}:
            baseline = self.space.compiler.baseline
            own = [(baseline,)]
            self.reporter.note(f"{module} has only CPU code, and is built for {baseline}")
        if not own:
            devices = " or ".join(sorted(self.devices))
            self.reporter.note(f"{module} is not built: no target is for {devices}")
            return
        self._check_framework(own)
        held = self.sources.holding(*(target for group in own for target in group))
        for when in self.extension.whens:
            if when not in held:
                self.reporter.note(f"{when.at}: this 'when' of {module} holds for no target")
        self.planned = plan_libraries(self.sources, self.framework, own)

    def _check_framework(self, groups: list[Group]) -> None:
        module = self.extension.module
        framework = self.framework
        build = f" for CUDA {framework.cuda}" if framework.cuda else ", a CPU build"
        self.reporter.say(f"{module}: against {framework.distribution} {framework.version}{build}")
        for group in groups:
            toolchain = self.space.toolchain(backends.of(group[0]))
            try:
                toolchain.check_framework(framework.name, framework.cuda)
            except TargetError as error:
                raise BuildError(f"{module}: {error}") from None

    def plan_more(self) -> bool:
        if not self.extension.split_groups:
            return False
        paths = {plan.group: plan.path for plan in self.planned}
        groups = within_limit(paths, self.project.settings.max_library_size, self.reporter)
        if groups:
            self.planned = plan_libraries(self.sources, self.framework, groups)
        return bool(groups)

    def finish(self) -> Module | None:
        if not self.planned:
            return None
        module = self.extension.module
        inventories = take_inventories(self.planned, self.sources, self.framework)
        libraries = [self._library(inventory) for inventory in inventories]
        self._note_gaps(libraries)
        stubs = {
            name: inventory.parameters(name, export)
            for inventory in inventories
            for name, export in inventory.exports().items()
        }
        binaries = [inventory.library.binary for inventory in inventories]
        stand_ins = filter(None, (inventory.library.absent for inventory in inventories))
        binaries += map(read_binary, dict.fromkeys(stand_ins))
        ops = extension_ops(libraries)
        manifest = make_manifest(self.project, self.space, module, ops, libraries)
        return Module(manifest, module_text(module), stub_text(stubs), tied=binaries)

    def _library(self, inventory: Inventory) -> Library:
        plan = inventory.library.plan
        if not inventory.exports() and not inventory.ops:
            raise BuildError(
                f"{self.extension.at}: {plan.subject} registers no op. Add the source with its "
                f"{self.framework.rules.registration_macro} or PYBIND11_MODULE, or set 'devices'."
            )
        with_images = {
            target for unit in plan.objects if unit.language.makes_images for target in unit.members
        }
        return describe_library(
            self.project,
            plan.group,
            inventory.library.binary,
            with_images,
            list(self._kernels(inventory)),
            self.space,
            self._linkage(inventory),
        )

    def _kernels(self, inventory: Inventory) -> Iterator[Kernel]:
        plan = inventory.library.plan
        mentions = list(origins.mentions(plan, self.sources))
        texts = {unit.name: unit.scanner.code(unit.name) for unit in plan.objects}
        for name in inventory.exports():
            own = [mention for mention in mentions if mention.name == name]
            function = next((mention.function for mention in own if mention.function), None)
            definition = definition_of(function, texts) if function else None
            gradients: dict[str, str] = {}
            for mention in own:
                gradients |= mention.gradients
            for target in plan.group:
                if all(target in mention.targets for mention in own):
                    yield Kernel(
                        name,
                        target.name,
                        combinations=[0],
                        source=own[0].at if own else self.extension.at,
                        record=-1,  # the framework finds it, by its name
                        signature="",
                        function=function,
                        definition=definition,
                        gradients=list(gradients),
                        gradient_functions=list(gradients.values()),
                    )

    def _linkage(self, inventory: Inventory) -> Linkage:
        extension = self.extension
        framework = self.framework
        library = inventory.library
        needed = symbols.dynamic_symbols(library.plan.path, self.space, defined=False)
        if extension.stable:
            unstable = list(filter(symbols.is_frameworks_cxx, needed))
            fail_on(
                f"{extension.at}: {extension.module} uses {demangled(symbol)}, which is outside "
                "torch's stable ABI. Set stable-abi = false."
                for symbol in unstable[:3]
            )
        uses_python = library.init or any(map(symbols.is_pythons, needed))
        runtimes = (name for name in library.binary.needed if name.startswith("libcudart."))
        return Linkage(
            name=framework.name,
            version=framework.oldest(extension) if extension.stable else framework.version,
            stable=extension.stable,
            cxx11_abi=framework.cxx11_abi,
            cuda=framework.cuda,
            python=self._python_abi(inventory) if uses_python else None,
            init=library.init,
            absent=library.absent.name if library.absent else None,
            registers=list(inventory.ops),
            namespaces=inventory.namespaces,
            exports=inventory.exports(),
            cuda_runtime=next(runtimes, None),
        )

    def _python_abi(self, inventory: Inventory) -> str:
        flags = self.extension.flags
        is_limited = any("Py_LIMITED_API" in word for word in (*flags.defines, *flags.cxx_flags))
        if is_limited and not inventory.functions:  # pybind11 does not keep to the limited API
            return "abi3"
        return f"cp{sys.version_info.major}{sys.version_info.minor}"

    def _note_gaps(self, libraries: list[Library]) -> None:
        have = {(kernel.op, kernel.target) for library in libraries for kernel in library.kernels}
        targets = [target for library in libraries for target in library.targets]
        ops_by_lacking_targets = collections.defaultdict(list)
        for op in sorted({op for op, _ in have}):
            if lacking := [target for target in targets if (op, target) not in have]:
                ops_by_lacking_targets[", ".join(lacking)].append(op)
        for names, ops in ops_by_lacking_targets.items():
            self.reporter.note(f"{self.extension.module} lacks {first_few(ops, 8)} for {names}")
