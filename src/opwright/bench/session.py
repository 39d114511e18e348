"""Builds a project, and times each op by target, dtype and size, or counts its launches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import opwright
from opwright import backends
from opwright.backends.cuda import BACKEND as EMULATED
from opwright.backends.cuda.emulation import Emulation
from opwright.backends.cuda.toolchain import toolkit_of
from opwright.bench.counting import Launch
from opwright.bench.inputs import arguments, call_on_cpu, largest_shape
from opwright.bench.sizes import Named, Size, names_in, text_of
from opwright.bench.timing import best_time, place_of, time_copy, time_op
from opwright.build.builder import Options
from opwright.build.debugging import Debugging
from opwright.build.report import Reporter
from opwright.dist.stage import stage
from opwright.errors import BuildError, Error, choices
from opwright.frameworks.common.operator import Operator
from opwright.manifest import Manifest
from opwright.project.project import read_project
from opwright.schema.model import Op
from opwright.testing import arrays
from opwright.testing.cases import Cases
from opwright.testing.checks import lacks_kernel, operators_of
from opwright.testing.gpus import device_for, gpus_for
from opwright.testing.outcome import Failed, Untested
from opwright.testing.reference import Reference
from opwright.testing.worker import Worker
from opwright.util.importing import import_first_from

_Row = TypeVar("_Row")
_PATIENCE = 1200  # seconds for one emulated call


class Timing(NamedTuple):
    op: str
    types: dict[str, str]
    size: str  # as it was asked for
    shape: list[int]  # of the first tensor that has the most elements
    target: str
    bytes: int
    seconds: float
    copy_seconds: float
    reference_seconds: float | None

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9


def _usual_ops(manifest: Manifest) -> Iterator[str]:
    """Those that were written, and the gradients that were derived from them."""
    for name in manifest.written_ops:
        yield name
        backward = manifest.op(name).backward
        if backward in manifest.ops and manifest.ops[backward].derived_from:
            yield backward


class _Session:
    def __init__(
        self, folder: Path, reporter: Reporter, options: Options, ops: Sequence[str]
    ) -> None:
        project = self.project = read_project(folder)
        if not project.ops:
            raise BuildError(f"{folder} declares no op, and only declared ops can be timed.")
        project.check_op_names(ops)
        self.home, self.built = stage(project, options, reporter)
        manifest = self.built.manifests[0]
        project.check_op_names(ops, manifest.ops)
        self.ops = [manifest.op(name) for name in ops or _usual_ops(manifest)]
        self.skipped = [f"{name} {reason}" for name, reason in self.built.left_out.items()]
        self.failed = False
        # On the CPU, `portable` is interpreted, so its times would say nothing.
        compiled = [library for library in manifest.libraries if library.backend.has_hardware]
        self.targets = [name for library in compiled for name in library.targets]

    def _each_call(
        self,
        dtypes: Sequence[str],
        sizes: Sequence[Size],
        measure: Callable[[Op, int, Size], Iterator[_Row]],
    ) -> Iterator[_Row]:
        """With no dtypes, each op gets its first."""
        known = set().union(*map(names_in, self.ops))
        for name in (name for size in sizes if isinstance(size, Named) for name in size.sizes):
            if name not in known:
                raise BuildError(
                    f"--shape has '{name}', which is no size of these ops. "
                    f"{choices(name, sorted(known))}"
                )
        for op in self.ops:
            firsts = [types[0] if types else None for types in op.combinations]
            wanted = [firsts.index(dtype) for dtype in dtypes if dtype in firsts]
            if dtypes and not wanted and firsts[0]:
                self._skip(f"{op.name}: its first type variable is never {' or '.join(dtypes)}")
                continue
            for combination in wanted or [0]:
                for size in sizes:
                    try:
                        yield from measure(op, combination, size)
                    except Untested as reason:
                        self._skip(f"{op.name}: {reason}")
                    except (Failed, Error) as error:
                        self.failed = True
                        self._skip(f"{op.name} FAILED: {': '.join(map(str, error.args))}")
                        self._skip(
                            f"If {op.name} needs special inputs, give them in {op.name}_cases."
                        )

    def _skip(self, reason: str) -> None:
        if reason not in self.skipped:
            self.skipped.append(reason)


class EmulatedBench(_Session):
    def __init__(
        self,
        folder: Path,
        reporter: Reporter,
        targets: str | None,
        ops: Sequence[str],
        gpus: Sequence[int],
    ) -> None:
        options = Options(
            targets,
            only_here=True,
            debugging=Debugging(emulatable=True),
            emulation=Emulation(tuple(gpus), only_gpus=True),
        )
        super().__init__(folder, reporter, options, ops)
        self.gpus = gpus
        if not targets:
            self.skipped.clear()  # nobody asked for the project's other targets

    def launches(self, dtypes: Sequence[str], sizes: Sequence[Size]) -> Iterator[Launch]:
        ptxas = toolkit_of(self.built.space.toolchain(EMULATED)).program("ptxas")
        setup = (self.project.root, self.home, self.project.modules_of_ops, ptxas)
        gpus = Emulation(tuple(self.gpus)).gpus
        worker = Worker(setup, _PATIENCE, "opwright.bench.counting:Counter", gpus=self.gpus)

        def measure(op: Op, combination: int, size: Size) -> Iterator[Launch]:
            for target in self.targets:
                gpu = gpus_for(backends.parse_target(target), gpus)[0]
                try:
                    yield from worker.ask("launches", op.name, combination, size, target, gpu)
                except Untested as reason:
                    self._skip(f"{op.name} on {target}: {reason}")

        with contextlib.closing(worker):
            yield from self._each_call(dtypes, sizes, measure)


class Bench(_Session):
    def __init__(
        self,
        folder: Path,
        reporter: Reporter,
        targets: str | None,
        ops: Sequence[str],
        is_trial: bool = False,
    ) -> None:
        super().__init__(folder, reporter, Options(targets, only_here=True, is_trial=is_trial), ops)
        import_first_from(self.home)
        self.operators = operators_of(self.project.modules_of_ops)
        self.cases = Cases(self.operators, Reference(self.project.root), 0, call_on_cpu)
        self.notes: list[str] = []
        self._timed: set[tuple[str, int]] = set()
        if not self.targets:
            self._skip("portable: on the CPU it is interpreted. Name a target such as native.")

    def timings(
        self, dtypes: Sequence[str], sizes: Sequence[Size], seconds: float
    ) -> Iterator[Timing]:
        def measure(op: Op, combination: int, size: Size) -> Iterator[Timing]:
            return self._timings(self.operators[op.name], combination, size, seconds)

        return self._each_call(dtypes, sizes, measure)

    def _timings(
        self, operator: Operator, combination: int, size: Size, seconds: float
    ) -> Iterator[Timing]:
        op = operator.op
        args, note, is_fixed = arguments(self.cases, operator, combination, size)
        if note and f"{op.name}: {note}" not in self.notes:
            self.notes.append(f"{op.name}: {note}")
        if is_fixed and (op.name, combination) in self._timed:
            return
        self._timed.add((op.name, combination))
        reference_seconds = None
        if reference := self.cases.reference.function(op.name):
            call = functools.partial(reference, *arrays.copies(op, args))
            with np.errstate(all="ignore"):
                reference_seconds = best_time(call, seconds)
        for target in self.targets:
            try:
                if lacks_kernel(operator, combination, [target]):
                    raise Untested("it has no kernel there")
                with opwright.use(target):
                    place = place_of(device_for(target))
                    taken, moved = time_op(operator, args, place, seconds)
            except (Untested, opwright.UnavailableError) as reason:
                self._skip(f"{op.name} on {target}: {reason}")
                continue
            yield Timing(
                op.name,
                op.types(combination),
                size="case" if is_fixed else text_of(size),
                shape=largest_shape(op, args),
                target=target,
                bytes=moved,
                seconds=taken,
                copy_seconds=time_copy(moved, place, seconds),
                reference_seconds=reference_seconds,
            )
