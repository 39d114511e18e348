"""Counts what each launch of an op asks of memory. This runs in a process with the emulator."""

from __future__ import annotations

import ctypes
import re
import shlex
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import opwright
from opwright.backends.cpu import CPU
from opwright.bench.inputs import arguments, largest_shape
from opwright.bench.sizes import Size, text_of
from opwright.emulator import control
from opwright.errors import BuildError, UnavailableError
from opwright.frameworks.common.operator import Operator, listed, map_tensors
from opwright.frameworks.numpy import device_array
from opwright.testing import arrays, cuda
from opwright.testing.cases import Cases
from opwright.testing.checks import lacks_kernel, operators_of
from opwright.testing.compare import changed_params
from opwright.testing.gpus import device_for
from opwright.testing.outcome import Untested
from opwright.testing.reference import Reference
from opwright.util import processes
from opwright.util.importing import import_first_from


class Launch(NamedTuple):
    """docs/bench.md says what each figure means."""

    op: str
    types: dict[str, str]
    size: str  # as it was asked for
    shape: list[int]  # of the first tensor that has the most elements
    target: str
    kernel: str
    blocks: int
    threads: int
    bytes_read: int
    least_bytes_read: int
    bytes_written: int
    least_bytes_written: int
    traffic: float | None  # all the bytes over the least
    sectors_per_request: float | None
    load_width: int | None
    store_width: int | None
    loads_together: float | None
    bank_conflicts: int
    shared_bytes: int
    registers: int
    spill_bytes: int
    local_bytes: int


def _ratio(numerator: int, denominator: int) -> float | None:
    return round(numerator / denominator, 4) if denominator else None


def _usual_width(bytes_by_width: dict[str, int]) -> int | None:
    """That of the accesses which move the most bytes."""
    return max(map(int, bytes_by_width), key=lambda width: bytes_by_width[str(width)], default=None)


class Counter:
    def __init__(
        self,
        root: Path,
        home: Path,
        modules: Sequence[str],
        ptxas: str,
        tell: Callable[[str], None],
    ) -> None:
        import_first_from(home)
        self.operators = operators_of(modules)
        self.ptxas = ptxas
        self.cases = Cases(self.operators, Reference(root), 0, self._results)
        self.device = CPU
        self._compiled: dict[tuple[int, str], tuple[int, int, int]] = {}

    def launches(
        self, name: str, combination: int, size: Size, target: str, gpu: int
    ) -> list[Launch]:
        operator = self.operators[name]
        op = operator.op
        if lacks_kernel(operator, combination, [target]):
            raise Untested("it has no kernel there")
        self.device = device_for(target, gpu)
        opwright.use(target)
        try:
            args = arguments(self.cases, operator, combination, size).args
            placed = self._placed(operator, args)
            with cuda.emulators_findings(), control.counting() as counted:
                self._call(operator, placed)
        except UnavailableError as error:
            raise Untested(str(error)) from None
        call = (
            name,
            op.types(combination),
            text_of(size),
            largest_shape(op, args),
            target,
        )
        return [self._launch(call, counts) for counts in counted]

    def _launch(self, call: tuple[Any, ...], counts: dict[str, Any]) -> Launch:
        reads = counts["reads"]
        writes = counts["writes"]
        registers, spill_bytes, local_bytes = self._ask_ptxas(counts)

        def total(key: str) -> int:
            return int(reads[key] + writes[key])

        return Launch(  # type: ignore[misc]
            *call,
            kernel=counts["kernel"],
            blocks=counts["blocks"],
            threads=counts["threads"],
            bytes_read=reads["bytes"],
            least_bytes_read=reads["least_bytes"],
            bytes_written=writes["bytes"],
            least_bytes_written=writes["least_bytes"],
            traffic=_ratio(total("bytes"), total("least_bytes")),
            sectors_per_request=_ratio(total("sectors"), total("requests")),
            load_width=_usual_width(reads["bytes_by_width"]),
            store_width=_usual_width(writes["bytes_by_width"]),
            loads_together=_ratio(reads["requests"], counts["load_batches"]),
            bank_conflicts=counts["bank_conflicts"],
            shared_bytes=counts["shared_bytes"],
            registers=registers,
            spill_bytes=spill_bytes,
            local_bytes=local_bytes,
        )

    def _placed(self, operator: Operator, args: Sequence[Any]) -> list[Any]:
        def put(param: Any, array: Any) -> Any:
            if arrays.is_sparse(array):
                raise Untested("sparse matrices are timed on the CPU only")
            return array if param.tensor.host else device_array.upload(array, self.device)

        return map_tensors(put, operator.op.args, args)

    def _call(self, operator: Operator, placed: Sequence[Any]) -> list[Any]:
        keyword = operator.op.device_keyword
        keywords = {keyword: f"cuda:{self.device[1]}"} if keyword else {}
        return listed(operator.op, operator.function(*placed, **keywords))

    def _results(self, operator: Operator, args: Sequence[Any]) -> list[Any]:
        """The `mut` arguments and the results of a forward op, for its gradient op's sake."""
        op = operator.op
        placed = self._placed(operator, args)
        with cuda.emulators_findings():
            results = self._call(operator, placed)
        written = [value for arg, value in zip(op.args, placed, strict=True) if arg.mut]
        return map_tensors(
            lambda _, array: opwright.to_device(array, "cpu"), changed_params(op), written + results
        )

    def _ask_ptxas(self, counts: dict[str, Any]) -> tuple[int, int, int]:
        """A thread's registers, the bytes that it spills, and all its bytes of local memory."""
        key = counts["ptx_address"], counts["symbol"]
        if key in self._compiled:
            return self._compiled[key]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_bytes(ctypes.string_at(counts["ptx_address"]))
            command = [self.ptxas, "--verbose", f"--gpu-name={counts['target']}", "kernel.ptx"]
            command += [f"--entry={counts['symbol']}", *shlex.split(counts["options"])]
            done = processes.run(command, folder=Path(folder))
        registers = re.search(r"Used (\d+) registers", done.stderr)
        if done.returncode or not registers:
            raise BuildError(f"ptxas could not compile {counts['kernel']}: {done.stderr}")
        spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr)))
        stack = max(map(int, re.findall(r"(\d+) bytes stack frame", done.stderr)), default=0)
        self._compiled[key] = int(registers[1]), spills, stack
        return self._compiled[key]
