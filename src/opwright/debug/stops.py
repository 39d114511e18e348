"""What a debugger needs in order to stop in an op."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from opwright import symbols
from opwright.debug import paddle_ops, scripts
from opwright.debug.elf import strings_in, symbols_of
from opwright.debug.locate import Installed, find_op
from opwright.errors import UnavailableError
from opwright.manifest import Kernel
from opwright.runtime.observe import sanitizers


@dataclass
class Stops:
    op: str
    functions: list[str]
    names: dict[str, list[str]] = field(default_factory=dict)  # of each declared op's values
    symbols: list[str] = field(default_factory=list)  # folders that hold a .build-id
    roots: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_variables: bool = False

    def gdb_command(self) -> str:
        return f"python {self._start('for_gdb', '', {})}"

    def lldb_command(self, **launch: object) -> str:
        return f"script {self._start('for_lldb', 'lldb.debugger, ', launch)}"

    def _start(self, script: str, first_arguments: str, more: dict[str, object]) -> str:
        """One line of Python. The plan is written in hex, which no debugger can misread."""
        keys = ("op", "functions", "names", "symbols", "roots", "has_variables")
        plan = json.dumps({key: getattr(self, key) for key in keys} | more).encode().hex()
        folder = bytes(Path(scripts.__file__).parent).hex()
        module = f"opwright_inside.{script}"
        return (
            f"import json, os, sys; sys.path.append(os.fsdecode(bytes.fromhex('{folder}'))); "
            f"import {module}; {module}.start({first_arguments}json.loads(bytes.fromhex('{plan}')))"
        )


def _functions(kernel: Kernel, file: Path) -> list[str]:
    """The kernel's symbols, or where its name is not known, those of what unpacks its call."""
    if name := (kernel.function or "").rpartition(":")[2]:
        candidates = symbols_of(name, file, ".strtab")
        pattern = "2ow7Context|S_7Context"  # it takes an ow::Context
    else:
        candidates = strings_in(file, ".strtab", f"OwOp_{kernel.op}")
        pattern = rf"\d+OwOp_{kernel.op}N.*3RunEP6OwCall$"  # Run(OwCall*), for this op
    return [symbol for symbol in candidates if re.search(pattern, symbol)]


def _in_package(found: Installed, scratch: Path) -> Stops:
    stops = Stops(found.name, [])
    stops.environment = sanitizers.environment(found.package.extended.manifest.libraries)
    lacking = []
    for library, kernel in found.kernels():
        path = found.package.folder / library.path
        if not path.is_file():  # it is in a part that is not installed
            continue
        file = symbols.find(library.build_id, scratch) if library.build_id else None
        if file:
            stops.symbols.append(str(file.parents[2]))
        elif not strings_in(path, ".shstrtab", "debug_line"):
            lacking.append(symbols.advice(str(path), library.build_id))
        stops.has_variables |= bool(library.debug)
        if root := found.root(library):
            stops.roots.append(str(root))
        if not found.package.manifest.is_extension:
            stops.functions += _functions(kernel, file or path)
        elif kernel.function:
            stops.functions.append(kernel.function)
    if not stops.functions:
        advice = (
            lacking[0] if lacking else "Run 'opwright where', and set a breakpoint on that line."
        )
        raise UnavailableError(f"there is no function to stop in for {found.qualified}. {advice}")
    stops.notes = lacking[:1]
    if op := found.op:
        stops.names[op.name] = [
            *(arg.name for arg in op.args if arg.reaches_kernel),
            *(f"{result.name} (a result)" for result in op.results),
        ]
    stops.functions = list(dict.fromkeys(stops.functions))
    stops.symbols = list(dict.fromkeys(stops.symbols))
    stops.roots = list(dict.fromkeys(stops.roots))
    return stops


def _in_paddle(written: str, source: Path | None) -> Stops:
    functions = []
    for entry in paddle_ops.describe(written)["forward"]:
        for kernel in entry["kernels"]:
            functions += kernel["symbols"]
    if not functions:
        raise UnavailableError(f"the installed Paddle exports no function for {written}.")
    return Stops(
        written,
        functions,
        roots=[str(source.absolute())] if source else [],
        notes=["Paddle's wheels have no lines. For those, build Paddle with -g."],
    )


def stops_for(written: str, source: Path | None, scratch: Path) -> Stops:
    if paddle_ops.is_built_in(written):
        stops = _in_paddle(written, source)
    else:
        stops = _in_package(find_op(written, source), scratch)
    for text in (*stops.functions, *stops.symbols, *stops.roots):
        if not text.isprintable():
            raise UnavailableError(f"a debugger cannot take the name {text!r}. Rename it.")
    return stops
