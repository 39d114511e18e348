"""`opwright replay`."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection

from opwright.cli import UsageError, words_in
from opwright.debug.locate import Installed, find_op
from opwright.debug.recording import Recording, read_recording
from opwright.debug.replay import Outcome, Replay, compared, shown
from opwright.debug.standalone import write_program
from opwright.errors import Error, UnavailableError
from opwright.runtime import sanitizers


def _prepared(recording: Recording, found: Installed, target: str | None) -> Replay:
    """By default on the recorded target, or if that cannot run here, on this CPU."""
    notes = recording.notes
    recorded = notes["device"] if notes["target"] == "portable" else notes["target"]
    try:
        return Replay(recording, found, target or (recorded if recorded != "cpu" else "portable"))
    except UnavailableError as error:
        if target:
            raise
        replay = Replay(recording, found, "cpu")
        print(f"note: it was recorded on {notes['target']}, but {str(error).splitlines()[0]}")
        return replay


def _run(recording: Recording, found: Installed, target: str | None) -> Outcome:
    replay = _prepared(recording, found, target)
    print(f"Running {found.qualified} on {replay.kernel.target}", flush=True)
    outcome = replay.run()
    for name, value in outcome.items():
        print(f"  {name} = {shown(value)}", flush=True)
    return outcome


def _apart(recording: Recording, found: Installed, target: str | None) -> Outcome | None:
    """In a process of its own, so that a crash on one target leaves the others."""

    def work(sender: Connection) -> None:
        try:
            sender.send(_run(recording, found, target))
        except Error as error:
            print(f"error: {error}", file=sys.stderr)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=(sender,))
    child.start()
    sender.close()
    try:
        outcome: Outcome | None = receiver.recv()
    except EOFError:
        outcome = None
    child.join()
    if child.exitcode and child.exitcode < 0:
        print(f"It was killed by {signal.Signals(-child.exitcode).name}", flush=True)
    return outcome


def _compare(recording: Recording, found: Installed, targets: list[str | None]) -> int:
    first, *others = outcomes = [_apart(recording, found, target) for target in targets]
    agree = all(outcome is not None for outcome in outcomes)
    for target, other in zip(targets[1:], others, strict=True):
        if first is not None and other is not None:
            print(f"{targets[0] or 'The recorded target'} against {target}:")
            for name in first | other:
                same, text = compared(first.get(name), other.get(name))
                print(f"  {name} {text}")
                agree &= same
    return 0 if agree else 1


def run(arguments: argparse.Namespace) -> int:
    if arguments.executable and arguments.compare:
        raise UsageError("--executable is for one target. Drop --compare.")
    file, output = arguments.file, arguments.executable
    if saved := list(file.glob("*.safetensors")):
        file = max(saved, key=os.path.getmtime)
        print(f"The newest recording is {file}")
    if output and (
        output.is_dir() or output.suffix == ".safetensors" or output.resolve() == file.resolve()
    ):
        raise UsageError(f"--executable would replace {output}. Name a new file.")
    recording = read_recording(file)
    found = find_op(f"{recording.notes['module']}.{recording.notes['op']}")
    if found.op is None:
        raise UnavailableError(f"{found.qualified} is an extension's op, which has no recordings.")
    os.environ.pop("OPWRIGHT_RECORD", None)
    checks = [
        name for name in ("nan", "bounds") if name in str(recording.notes.get("checks")).lower()
    ]
    os.environ.setdefault("OPWRIGHT_CHECK", ",".join(checks))
    if arguments.executable:
        replay = _prepared(recording, found, arguments.target)
        for note in write_program(replay, arguments.executable):
            print(f"note: {note}")
        print(
            f"Wrote {arguments.executable}, which runs {found.qualified} on {replay.kernel.target}"
        )
        return 0
    libraries = [library for library, _ in found.kernels()]
    if not all(map(sanitizers.is_ready, libraries)) and "ASAN_OPTIONS" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | sanitizers.environment(libraries))
    if arguments.compare:
        return _compare(recording, found, [arguments.target, *words_in(arguments.compare)])
    _run(recording, found, arguments.target)
    return 0
