"""Finds gdb or lldb, and makes its command line."""

from __future__ import annotations

import errno
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opwright.debug.stops import Stops
from opwright.errors import UnavailableError

_INSTALL = "Install one (on Debian and Ubuntu: apt install gdb), or name it with --debugger."
_TRACEME, _SEIZE = 0, 0x4206


class Debugger(NamedTuple):
    kind: str  # gdb or lldb
    program: str
    environment: dict[str, str]


def _which(name: str) -> str | None:
    """Debian names them like lldb-15."""
    numbered = [
        path
        for folder in os.get_exec_path()
        for path in Path(folder).glob("lldb-[0-9]*" if name == "lldb" else "gdb-multiarch")
        if name in ("gdb", "lldb")
    ]
    newest = max(numbered, key=lambda path: (len(path.name), path.name), default=None)
    return shutil.which(name) or (str(newest) if newest else None)


def find_debugger(asked: str | None) -> Debugger:
    program = next(filter(None, map(_which, [asked] if asked else ["gdb", "lldb"])), None)
    if program is None:
        what = f"'{asked}' was not found" if asked else "neither gdb nor lldb was found"
        raise UnavailableError(f"{what}. {_INSTALL}")
    kind = "lldb" if "lldb" in os.path.basename(program) else "gdb"
    # Its own Python would take the first python3 on PATH for its home, and Debian's lldb does not
    # find its module. The program gets the user's values back.
    home = Path(program).resolve().parent
    modules = [
        str(p.parents[1]) for p in home.parent.glob("lib/python3*/*-packages/lldb/__init__.py")
    ]
    environment = {
        "PATH": f"{os.path.dirname(program)}:{os.environ.get('PATH', '')}",
        "PYTHONPATH": ":".join(modules[: kind == "lldb"]),
    }
    probe = ["-batch", "-nx", "-ex", "python"] if kind == "gdb" else ["-b", "-x", "-o", "script"]
    probe[-1] += " print(6 * 7)"
    done = subprocess.run(
        [program, *probe],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if "42" not in done.stdout:
        raise UnavailableError(
            f"{program} cannot run Python, which prints the tensors: {done.stderr.strip()[-300:]}\n"
            "Install a full build (on Debian and Ubuntu: apt install gdb python3-lldb)."
        )
    return Debugger(kind, program, environment)


def check_ptrace(process: int | None) -> None:
    """Tries it from a child, which lets go as it ends."""
    request = f"{_SEIZE}, {process}" if process else f"{_TRACEME}, 0"
    code = (
        "import ctypes as c, os; "
        f"os._exit(c.CDLL(None, use_errno=True).ptrace({request}, None, None) and c.get_errno())"
    )
    error = subprocess.run([sys.executable, "-IS", "-c", code], check=False).returncode
    if process and not Path(f"/proc/{process}").exists():
        raise UnavailableError(f"there is no process {process}. Check its id with ps.")
    if error not in (errno.EPERM, errno.EACCES, errno.ENOSYS) and error >= 0:
        return
    status = Path(f"/proc/{process or 'self'}/status").read_text()
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if tracer := re.search(r"TracerPid:\s*([1-9]\d*)", status):
        advice = f"Process {tracer[1]} is debugging it already. Detach that one."
    elif process and Path(f"/proc/{process}").stat().st_uid != os.getuid() != 0:
        advice = "It is another user's. Run this as that user, or with sudo."
    elif yama.is_file() and int(yama.read_text()) > (0 if process else 1):
        advice = "Allow it with: sudo sysctl kernel.yama.ptrace_scope=0"
        advice += "\nOr start the program with opwright debug, in place of attaching." * bool(
            process
        )
    else:
        advice = "In a container, start that with --cap-add=SYS_PTRACE."
    subject = f"process {process}" if process else "a program"
    raise UnavailableError(f"the system refuses to let a debugger trace {subject}. {advice}")


def program_of(command: Sequence[str]) -> list[str]:
    """With a full path, and with a script's interpreter, since a debugger takes only a binary."""
    words = list(command)
    for _ in range(4):
        if (found := shutil.which(words[0])) is None:
            hint = "Put python before a script." if os.path.isfile(words[0]) else "Check PATH."
            raise UnavailableError(f"'{words[0]}' is not a program that can be run. {hint}")
        words[0] = os.path.abspath(found)
        with open(found, "rb") as file:
            first = os.fsdecode(file.readline(4096))
        if not first.startswith("#!"):
            break
        interpreter = [word for word in first[2:].split() if word not in ("/usr/bin/env", "-S")]
        words = [*interpreter, *words]
    return words


def command_line(
    debugger: Debugger, stops: Stops, subject: Sequence[str] | int, then: Sequence[str]
) -> list[str]:
    """`subject` is a program's words, or a process. `then` is for when it has stopped."""
    wanted = {name: os.environ.get(name, "") for name in debugger.environment} | stops.environment
    if debugger.kind == "gdb":
        # Only the program gets these: a preloaded sanitizer would stop gdb's shell.
        words = shlex.join(["env", *(f"{name}={value}" for name, value in wanted.items())])
        commands = [stops.command("gdb")]
        if isinstance(subject, int):
            commands += [f"attach {subject}", "continue"]
        else:
            commands += [f"python gdb.execute({f'set exec-wrapper {words}'!a})", "run"]
        line = [
            debugger.program,
            "-q",
            "-iex",
            "set auto-load python-scripts off",
            *(w for one in (*commands, *then) for w in ("-ex", one)),
        ]
        return line if isinstance(subject, int) else [*line, "--args", *subject]
    if isinstance(subject, int):
        commands = [stops.command("lldb"), f"process attach --pid {subject}", "continue"]
    else:  # on its command line, lldb would take a line of an argument for a command
        commands = [stops.command("lldb", words=subject[1:], environment=wanted), "process launch"]
    line = [debugger.program, "-Q", *(w for one in (*commands, *then) for w in ("-o", one))]
    return line if isinstance(subject, int) else [*line, "--", subject[0]]
