"""Builds a project, and times each op by target, dtype and size."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import opwright
from opwright.bench.inputs import Size, arguments, call_on_cpu
from opwright.bench.timing import best_time, place_of, time_copy, time_op
from opwright.build.builder import Options
from opwright.build.report import Reporter
from opwright.dist.stage import stage
from opwright.errors import BuildError, Error, choices
from opwright.frameworks.operator import Operator, tensors_of
from opwright.project.project import read_project
from opwright.testing import arrays
from opwright.testing.cases import Cases
from opwright.testing.checks import device_for, operators_of
from opwright.testing.outcome import Failed, Untested
from opwright.testing.reference import Reference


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


class Bench:
    def __init__(
        self, folder: Path, reporter: Reporter, targets: str | None, ops: Sequence[str]
    ) -> None:
        project = read_project(folder)
        if not project.ops:
            raise BuildError(f"{folder} declares no op, and only declared ops can be timed.")
        for name in (name for name in ops if name not in project.ops):
            raise BuildError(f"{project.module} has no op '{name}'. {choices(name, project.ops)}")
        home, built = stage(project, Options(targets, only_here=True), reporter)
        sys.path.insert(0, str(home))
        operators = operators_of(
            [project.module, *{base.module for base in project.extended.values()}]
        )
        self.cases = Cases(operators, Reference(project.root), 0, call_on_cpu)
        self.operators = [operators[name] for name in ops or built.manifests[0].ops]
        self.skipped = [f"{name} {reason}" for name, reason in built.left_out.items()]
        self.failed = False
        # On the CPU, `portable` is interpreted, so its times would say nothing.
        self.targets = [
            t for one in built.manifests[0].libraries for t in one.targets if t != "portable"
        ]
        if not self.targets:
            self._skip("portable: on the CPU it is interpreted. Name a target such as native.")

    def timings(
        self, dtypes: Sequence[str], sizes: Sequence[Size], seconds: float
    ) -> Iterator[Timing]:
        """With no dtypes, each op gets its first."""
        for operator in self.operators:
            op = operator.op
            firsts = [types[0] if types else None for types in op.combinations]
            wanted = [firsts.index(dtype) for dtype in dtypes if dtype in firsts]
            if dtypes and not wanted and firsts[0]:
                self._skip(f"{op.name}: its first type variable is never {' or '.join(dtypes)}")
                continue
            for combination in wanted or [0]:
                for size in sizes:
                    try:
                        yield from self._timings(operator, combination, size, seconds)
                    except Untested as reason:
                        self._skip(f"{op.name}: {reason}")
                    except (Failed, Error) as error:
                        self.failed = True
                        self._skip(f"{op.name} FAILED: {error.args[-1]}")

    def _skip(self, reason: str) -> None:
        self.skipped += [reason] * (reason not in self.skipped)

    def _timings(
        self, operator: Operator, combination: int, size: Size, seconds: float
    ) -> Iterator[Timing]:
        op = operator.op
        args, reference_seconds = arguments(self.cases, operator, combination, size), None
        if reference := self.cases.reference.function(op.name):
            with np.errstate(all="ignore"):
                reference_seconds = best_time(
                    functools.partial(reference, *arrays.copies(op, args)), seconds
                )
        tensors: list[Any] = [tensor for _, tensor in tensors_of(op.args, args)]
        shape = list(max(tensors, key=lambda tensor: tensor.size).shape) if tensors else []
        for target in self.targets:
            try:
                with opwright.use(target):
                    place = place_of(device_for(target))
                    taken, moved = time_op(operator, args, place, seconds)
            except (Untested, opwright.UnavailableError) as reason:
                why = "it has no kernel there" if "has no kernel" in str(reason) else reason
                self._skip(f"{op.name} on {target}: {why}")
                continue
            copy, asked = time_copy(moved, place, seconds), "x".join(map(str, size))
            yield Timing(
                op.name,
                op.types(combination),
                asked,
                shape,
                target,
                moved,
                taken,
                copy,
                reference_seconds,
            )
