"""Writes a ninja file, runs it, and sorts out what the tools print."""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja

from opwright.build.report import Reporter
from opwright.errors import BuildError
from opwright.files import write_if_changed

# Compilers take their folder's name from PWD, if that is right. With this one, neither their
# commands nor their objects depend on where the project is.
WORKING_FOLDER = "/proc/self/cwd"

_PR_SET_PDEATHSIG = 1
_STATUS = re.compile(r"@@opwright (\d+) (\d+) (.*)")


@dataclass(frozen=True)
class Step:
    """One command. Paths are as seen from the project's folder, where it runs."""

    output: str
    inputs: tuple[str, ...]
    command: tuple[str, ...]
    description: str
    depfile: bool = False  # the command lists the headers it read in `output`.d


@dataclass(frozen=True)
class Failure:
    step: Step
    output: str
    killed: bool


def find_ninja() -> str:
    found = shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja")
    if found is None:
        raise BuildError("ninja was not found. Install it with: pip install ninja")
    return found


def _path(path: str) -> str:
    return re.sub(r"([$ :])", r"$\1", path)


def _value(text: str) -> str:
    if "\n" in text:
        raise BuildError(f"a compiler's command has a line break in it: {text!r:.200}. Remove it.")
    return text.replace("$", "$$")


def _text(folder: str, steps: Iterable[Step]) -> str:
    lines = [f"builddir = {_value(folder)}", "rule run", "  command = $command_line"]
    for step in steps:
        lines += [
            f"build {_path(step.output)}: run {' '.join(map(_path, step.inputs))}",
            f"  command_line = {_value(shlex.join(step.command))}",
            f"  description = {_value(step.description)}",
        ]
        if step.depfile:
            lines += [f"  depfile = {_value(step.output)}.d", "  deps = gcc"]
    return "\n".join(lines) + "\n"


def _blocks(lines: Iterable[str]) -> Iterator[tuple[re.Match[str] | None, str]]:
    """Each status line as it comes, with no text; then again with the text that followed it."""
    status, text = None, ""
    for line in lines:
        if found := _STATUS.match(line):
            if text:
                yield status, text
            status, text = found, ""
            yield status, ""
        elif not line.startswith(("ninja: no work", "ninja: build stopped")):
            text += line
    if text:
        yield status, text


def run_steps(
    root: Path, folder: str, steps: Sequence[Step], jobs: int, reporter: Reporter
) -> list[Failure]:
    """Run the steps that are out of date. A warning that several targets repeat is shown once."""
    file = f"{folder}/build.ninja"
    write_if_changed(root / file, _text(folder, steps))
    by_description = {step.description: step for step in steps}
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        [find_ninja(), "-f", file, "-j", str(jobs)],
        cwd=root,
        env=os.environ
        | {
            "NINJA_STATUS": "@@opwright %f %t ",
            "CLICOLOR_FORCE": "0",
            "LC_MESSAGES": "C",
            "PWD": WORKING_FOLDER,
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # If this process is killed, ninja must not go on writing into a folder that is no longer
        # locked.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
    )
    failures, said = [], dict[str, None]()
    try:
        with reporter.progress() as progress:
            for status, text in _blocks(process.stdout or ()):
                step = by_description.get(status[3]) if status else None
                if status and not text:
                    progress(
                        int(status[1]),
                        int(status[2]),
                        shlex.join(step.command) if step and reporter.verbose else status[3],
                    )
                elif step and text.startswith("FAILED: "):
                    header, _, output = [*text.split("\n", 2), ""][:3]
                    killed = "[code=137]" in header or bool(
                        re.search(r"\bKilled\b|signal 9\b", output)
                    )
                    failures.append(Failure(step, output.strip(), killed))
                elif text not in said:
                    said[text] = None
                    reporter.say(text.rstrip())
        process.wait()
    finally:
        if process.poll() is None:
            process.terminate()
        process.communicate()
    if process.returncode and not failures:
        raise BuildError(
            f"ninja failed with status {process.returncode}:\n{''.join(list(said)[-1:])}".strip()
        )
    return failures
