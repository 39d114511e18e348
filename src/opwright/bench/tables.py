"""The tables that `opwright bench` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from opwright.util.text import table

if TYPE_CHECKING:
    from opwright.bench.counting import Launch
    from opwright.bench.session import Timing

_CALL = ("Op", "Types", "Shape", "Target")
_LEGEND = """\
These are counts from an emulated GPU, which say nothing of time. Traffic is the bytes moved over
the least possible. Sectors are of 32 bytes, for each request. Load and Store are the bytes that a
thread moves at once, and Together is how many loads it issues before it waits for one. Spills and
Local are bytes for each thread."""


def _call(row: Launch | Timing) -> list[str]:
    types = ", ".join(row.types.values()) or "-"
    shape = " x ".join(map(str, row.shape)) or "-"
    return [row.op, types, shape, row.target]


def _shown(number: float | None, digits: int) -> str:
    return "-" if number is None else f"{number:.{digits}f}"


def of_timings(timings: Sequence[Timing], threads: int) -> str:
    rows = [[*_CALL, "Time, us", "GB/s", "Of a copy's", "Reference, us"]]
    for timing in timings:
        reference = timing.reference_seconds
        figures = [
            _shown(timing.seconds * 1e6, 1),
            _shown(timing.gigabytes_per_second, 2),
            f"{timing.copy_seconds / timing.seconds:.0%}",
            _shown(reference * 1e6 if reference else None, 1),
        ]
        op, types, shape, target = _call(timing)
        if "=" in timing.size:  # the largest tensor may not show what --shape has set
            shape = timing.size
        rows.append([op, types, shape, target, *figures])
    return f"{table(rows)}\n\nKernels had {threads} thread(s), and copies on the CPU one."


def of_launches(launches: Sequence[Launch]) -> str:
    titles = "Kernel Blocks Traffic Sectors Load Store Together Conflicts Registers Spills Local"
    rows = [[*_CALL, *titles.split()]]
    for launch in launches:
        figures = [
            launch.kernel.partition("<")[0].rpartition("::")[2],
            f"{launch.blocks} x {launch.threads}",
            _shown(launch.traffic, 2),
            _shown(launch.sectors_per_request, 1),
            _shown(launch.load_width, 0),
            _shown(launch.store_width, 0),
            _shown(launch.loads_together, 1),
            str(launch.bank_conflicts),
            str(launch.registers),
            str(launch.spill_bytes),
            str(launch.local_bytes),
        ]
        rows.append(_call(launch) + figures)
    return f"{table(rows)}\n\n{_LEGEND}"
