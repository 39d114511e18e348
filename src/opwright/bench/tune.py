"""Times each configuration of a project's Triton kernels, and keeps the winners."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import opwright
from opwright.bench.inputs import arguments
from opwright.bench.session import Bench
from opwright.bench.sizes import Size
from opwright.bench.timing import place_of, time_op
from opwright.build.report import Reporter
from opwright.build.tunables import Use, uses_in
from opwright.errors import KernelError, UnavailableError
from opwright.project.tuning import TRIAL_VARIABLES, Winner, read_winners, write_winners
from opwright.testing.gpus import device_for
from opwright.testing.outcome import Failed, Untested
from opwright.util import environment


class Tuned(NamedTuple):
    use: Use
    seconds: list[float]  # for each configuration. Infinite for one that cannot run

    @property
    def place(self) -> int:
        return self.seconds.index(min(self.seconds))


@contextlib.contextmanager
def _trying(use: Use, place: int) -> Iterator[None]:
    """The op's other kernels keep the configurations that they were built with."""
    for variable, value in zip(TRIAL_VARIABLES, (use.kernel.number, place), strict=True):
        environment.put(variable, str(value))
    try:
        yield
    finally:
        for variable in TRIAL_VARIABLES:
            environment.put(variable, None)


class Tuner:
    def __init__(
        self, bench: Bench, dtypes: Sequence[str], sizes: Sequence[Size], seconds: float
    ) -> None:
        self._bench = bench
        self._sizes = sizes
        self._seconds = seconds
        self._every_use = uses_in(bench.built.space)
        self.uses = [use for use in self._every_use if self._is_wanted(use, dtypes)]
        self.skipped: list[str] = []

    def _combination(self, use: Use) -> int:
        op = self._bench.project.ops[use.op]
        return list(map(op.types_text, range(len(op.combinations)))).index(use.types)

    def _is_wanted(self, use: Use, dtypes: Sequence[str]) -> bool:
        op = self._bench.project.ops[use.op]
        first = op.combinations[self._combination(use)][:1]
        is_named = any(op.name == named.name for named in self._bench.ops)
        return is_named and (not dtypes or not first or first[0] in dtypes)

    def run(self, reporter: Reporter) -> list[Tuned]:
        total = sum(len(use.kernel.configs) for use in self.uses)
        results = []
        done = 0
        with reporter.progress() as progress:
            for use in self.uses:
                subject = f"{use.kernel.name} of {use.op} {use.types} on {use.target}".replace(
                    "  ", " "
                )
                seconds = []
                try:
                    for count, result in enumerate(self._tune(use), done + 1):
                        progress(count, total, subject)
                        seconds.append(result)
                    results.append(Tuned(use, seconds))
                except (Untested, Failed, KernelError, UnavailableError) as reason:
                    self.skipped.append(f"{subject}: {': '.join(map(str, reason.args))}")
                done += len(use.kernel.configs)
        return results

    def _tune(self, use: Use) -> Iterator[float]:
        """The time with each configuration, as a geometric mean over the sizes."""
        operator = self._bench.operators[use.op]
        place = place_of(device_for(use.target))
        count = len(use.kernel.configs)

        def timed(args: Sequence[Any], config: int, seconds: float) -> float:
            with _trying(use, config):
                try:
                    return time_op(operator, args, place, seconds)[0]
                except KernelError:
                    return math.inf

        calls = [
            arguments(self._bench.cases, operator, self._combination(use), size).args
            for size in self._sizes
        ]
        with opwright.use(use.target):
            for args in calls:
                time_op(operator, args, place, 0)  # an op that fails anyway raises here
            # Asking for a configuration past the last fails only where the kernel is launched.
            calls = [args for args in calls if timed(args, count, 0) == math.inf]
            if not calls:
                raise Untested("no call of these sizes launches it. Name others with --sizes.")
            for config in range(count):
                times = [timed(args, config, self._seconds) for args in calls]
                yield math.prod(times) ** (1 / len(times))

    def keep(self, results: Sequence[Tuned]) -> None:
        """Other targets' entries stay. Of those that were built, entries that nothing uses go."""
        root = self._bench.project.root
        winners = read_winners(root)
        before = {target: winners.pop(target, {}) for target in self._bench.built.space.tunables}
        fresh = {repr(result.use): result.place for result in results}
        for use in self._every_use:
            target, op, types, kernel = use
            winner = before[target].get(op, {}).get(types, {}).get(kernel.name)
            if repr(use) in fresh:
                winner = Winner(kernel.configs[fresh[repr(use)]], kernel.digest)
            if winner:
                winners.setdefault(target, {}).setdefault(op, {}).setdefault(types, {})[
                    kernel.name
                ] = winner
        write_winners(root, winners)
