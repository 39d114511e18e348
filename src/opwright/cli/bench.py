"""`opwright bench`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from opwright import emulator
from opwright.bench import tables
from opwright.build.report import Reporter
from opwright.cli.arguments import UsageError, asked_targets, emulated_gpus, words_in
from opwright.cli.measuring import dtypes_in, need, shape_in, sizes_in
from opwright.runtime.dispatch.machine import thread_count

if TYPE_CHECKING:  # they need NumPy, whose absence gets a message of its own
    from opwright.bench.counting import Launch
    from opwright.bench.session import Timing
    from opwright.bench.sizes import Size

_Row = TypeVar("_Row", "Launch", "Timing")

_SIZES = ("1x576", "32x4096", "2048x4096")


def _gathered(rows: Iterator[_Row], verb: str, reporter: Reporter) -> list[_Row]:
    gathered: list[_Row] = []
    for row in rows:
        if not gathered or gathered[-1].op != row.op:
            reporter.say(f"{verb} {row.op}")
        gathered.append(row)
    return gathered


def _count(
    arguments: argparse.Namespace, dtypes: list[str], sizes: list[Size], gpus: Sequence[int]
) -> int:
    from opwright.bench.session import EmulatedBench

    reporter = Reporter(quiet=arguments.json)
    ops = words_in(arguments.op)
    bench = EmulatedBench(arguments.folder, reporter, asked_targets(arguments), ops, gpus)
    launches = _gathered(bench.launches(dtypes, sizes), "Counting", reporter)
    if arguments.json:
        rows = [launch._asdict() for launch in launches]
        print(json.dumps({"launches": rows, "skipped": bench.skipped}, indent=2))
    if bench.skipped:
        reporter.say("\n  ".join(["\nNot counted:", *bench.skipped]))
    reporter.say(f"\n{tables.of_launches(launches)}")
    return 1 if bench.failed or not launches else 0


def _time(arguments: argparse.Namespace, dtypes: list[str], sizes: list[Size]) -> int:
    from opwright.bench.session import Bench

    reporter = Reporter(quiet=arguments.json)
    bench = Bench(arguments.folder, reporter, asked_targets(arguments), words_in(arguments.op))
    seconds = arguments.milliseconds / 1000
    timings = _gathered(bench.timings(dtypes, sizes, seconds), "Timing", reporter)
    if arguments.json:
        rows = [
            timing._asdict() | {"gigabytes_per_second": timing.gigabytes_per_second}
            for timing in timings
        ]
        data = {"threads": thread_count(), "timings": rows, "skipped": bench.skipped}
        data["notes"] = bench.notes
        print(json.dumps(data, indent=2))
    if bench.skipped:
        reporter.say("\n  ".join(["\nNot timed:", *bench.skipped]))
    reporter.notes(bench.notes)
    reporter.say(f"\n{tables.of_timings(timings, thread_count())}")
    if arguments.plot and timings:
        from opwright.bench.plot import plot

        plot(timings, arguments.plot)
        reporter.say(f"Wrote {arguments.plot}")
    return 1 if bench.failed or not timings else 0


def run(arguments: argparse.Namespace) -> int:
    shapes = [shape_in(text) for text in arguments.shape or ()]
    sizes: list[Size] = [*sizes_in(arguments.sizes or (() if shapes else _SIZES))]
    dtypes = dtypes_in(arguments.dtypes)
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot must name a .png, .svg or .pdf file, got '{arguments.plot}'")
    need("numpy")
    from opwright.bench.sizes import Named

    sizes += map(Named, shapes)
    if arguments.plot:
        need("matplotlib")
    gpus = emulated_gpus(arguments) or emulator.active_gpus()
    if not gpus:
        return _time(arguments, dtypes, sizes)
    if arguments.plot:
        raise UsageError("--plot draws times, and an emulated GPU gives only counts. Drop it.")
    return _count(arguments, dtypes, sizes, gpus)
