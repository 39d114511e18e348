"""The host's C++ compiler."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from opwright.errors import BuildError
from opwright.targets.names import Target

_OLDEST = {"gcc": 11, "clang": 12}  # the first to know the x86-64 levels
_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_INSTALL = "Install g++ (on Debian and Ubuntu: apt install g++), or set CXX."


def words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(
            f"{variable} cannot be split into words: {error}. Check its quotes."
        ) from None


def ask(command: Sequence[str], environment: dict[str, str] | None = None) -> str:
    """All that a tool prints. It must succeed."""
    try:
        done = subprocess.run(
            command,
            env=os.environ | (environment or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise BuildError(
            f"'{shlex.join(command)}' failed with status {done.returncode}:\n{done.stderr}".strip()
        )
    return done.stdout + done.stderr


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # may start with a launcher such as ccache
    family: str
    version: tuple[int, ...]
    machine: str  # what it compiles for

    def __str__(self) -> str:
        return f"{self.family} {'.'.join(map(str, self.version))} ({shlex.join(self.command)})"

    @property
    def program(self) -> str:
        return [word for word in self.command if shutil.which(word)][-1]

    def tool(self, name: str) -> str:
        """The binutils program that goes with this compiler."""
        found = shutil.which(ask([*self.command, f"-print-prog-name={name}"]).strip())
        if found is None:
            raise BuildError(f"'{name}' was not found beside {self}. Install binutils.")
        return found

    def isolation_flags(self) -> list[str]:
        """What keeps one library's, and one file's, symbols from merging with another's."""
        flags = ["-fPIC", "-fvisibility=hidden", "-fno-lto"]
        return [*flags, "-fno-gnu-unique"] if self.family == "gcc" else flags


def level_flags(target: Target) -> list[str]:
    if target.machine == "aarch64":
        return ["-march=armv8-a"]
    return [f"-march={target}", *(["-mprefer-vector-width=512"] if target.level == 4 else [])]


def find_compiler(variable: str = "CXX", machine: str | None = None) -> Compiler:
    """`machine` is the processor that it must compile for, in any usual spelling."""
    if machine is None:
        return _describe(words_of(variable), variable)
    wanted = _MACHINES.get(machine.strip().lower().replace("-", "_"))
    if wanted is None:
        raise BuildError(f"the machine must be x86_64 or aarch64, got '{machine}'")
    command, cross = words_of(variable), f"{wanted}-linux-gnu-g++"
    if not command and wanted != os.uname().machine:
        if not shutil.which(cross):
            raise BuildError(
                f"Building for {wanted} needs {cross}. Install it (on Debian and Ubuntu: apt "
                f"install g++-{wanted.replace('_', '-')}-linux-gnu), or set {variable}."
            )
        command = [cross]
    compiler = _describe(command, variable)
    if compiler.machine != wanted:
        raise BuildError(
            f"{variable} names {compiler}, which compiles for {compiler.machine}, and {wanted} was "
            f"asked for. Unset it, or set it to {cross}."
        )
    return compiler


def _describe(command: list[str], variable: str) -> Compiler:
    command = command or [next(filter(shutil.which, ("g++", "c++", "clang++")), "g++")]
    program = shutil.which(command[0])
    if program is None:
        named = (
            f"{variable} names '{command[0]}', which was not found"
            if words_of(variable)
            else "No C++ compiler was found"
        )
        raise BuildError(f"{named}. {_INSTALL}")
    command[0] = os.path.abspath(program)
    macros = dict(
        re.findall(
            r"^#define (\w+) (.*)",
            ask([*command, "-x", "c++", "-dM", "-E", os.devnull]),
            re.MULTILINE,
        )
    )
    family = "clang" if "__clang_major__" in macros else "gcc"
    parts = (
        ("__clang_major__", "__clang_minor__")
        if family == "clang"
        else ("__GNUC__", "__GNUC_MINOR__")
    )
    machine = next((name for name in ("x86_64", "aarch64") if f"__{name}__" in macros), None)
    if machine is None or parts[0] not in macros or "__linux__" not in macros:
        raise BuildError(
            f"{shlex.join(command)} is not gcc or clang for Linux on x86-64 or aarch64. {_INSTALL}"
        )
    compiler = Compiler(tuple(command), family, tuple(int(macros[part]) for part in parts), machine)
    if compiler.version[0] < _OLDEST[family]:
        raise BuildError(
            f"{compiler} is too old: opwright needs {family} {_OLDEST[family]} or later. "
            f"Set {variable} to one."
        )
    return compiler


def environment_flags() -> list[str]:
    """CPPFLAGS and CXXFLAGS. A target's own -march comes later on the command line, and so wins."""
    flags = []
    for variable in ("CPPFLAGS", "CXXFLAGS"):
        words = words_of(variable)
        if native := next(
            (word for word in words if word in ("-march=native", "-mcpu=native")), None
        ):
            raise BuildError(
                f"{variable} has {native}, so the wheel could crash on any other CPU. "
                "Remove it, and use '--targets native' to build for this machine."
            )
        flags += words
    return flags
