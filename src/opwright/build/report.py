"""What a build tells its user."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

Progress = Callable[[int, int, str], None]


def show_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class Reporter:
    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self.quiet, self.verbose = quiet, verbose

    @property
    def _stream(self) -> TextIO:
        return sys.stdout  # looked up each time: the progress bar replaces it

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, file=self._stream, flush=True)

    def note(self, text: str) -> None:
        self.say(f"note: {text}")

    @contextlib.contextmanager
    def progress(self) -> Iterator[Progress]:
        """A bar on a terminal, and a line for each step anywhere else."""
        if self.quiet or self.verbose or not self._stream.isatty():
            yield lambda done, total, step: self.say(f"[{done}/{total}] {step}")
            return
        from rich import progress

        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        with progress.Progress(*columns, transient=True) as bar:
            task = bar.add_task("compiling", total=None)
            yield lambda done, total, step: bar.update(
                task, completed=done, total=total, description=step
            )
