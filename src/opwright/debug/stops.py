"""What a debugger needs in order to stop in an op."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opwright import symbols
from opwright.debug import paddle_ops, scripts
from opwright.debug.elf import function_name, strings_in
from opwright.debug.locate import Installed, find_op
from opwright.errors import UnavailableError
from opwright.manifest import Kernel
from opwright.runtime import sanitizers
from opwright.schema.model import Kind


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

    def command(self, debugger: str, **more: object) -> str:
        """One line for gdb or lldb. The plan is written in hex, which neither can misread."""
        keys = ("op", "functions", "names", "symbols", "roots", "has_variables")
        plan = json.dumps({key: getattr(self, key) for key in keys} | more).encode().hex()
        folder = bytes(Path(scripts.__file__).parent).hex()
        module, own = f"opwright_inside.for_{debugger}", "lldb.debugger, " * (debugger == "lldb")
        return (
            f"{'python' if debugger == 'gdb' else 'script'} import json, os, sys; "
            f"sys.path.append(os.fsdecode(bytes.fromhex('{folder}'))); import {module}; "
            f"{module}.start({own}json.loads(bytes.fromhex('{plan}')))"
        )


def _functions(kernel: Kernel, file: Path) -> Iterator[str]:
    """The kernel's symbols, or where its name is not known, those of what unpacks its call."""
    name = (kernel.function or "").rpartition(":")[2]
    for symbol in strings_in(file, ".strtab", f"{len(name)}{name}") if name else ():
        if function_name(symbol) == name and re.search("2ow7Context|S_7Context", symbol):
            yield symbol
    for symbol in strings_in(file, ".strtab", f"OwOp_{kernel.op}") if not name else ():
        if re.search(rf"\d+OwOp_{kernel.op}N.*3RunEP6OwCall$", symbol):
            yield symbol


def _in_package(found: Installed, scratch: Path) -> Stops:
    manifest, stops = found.package.manifest, Stops(found.name, [])
    stops.environment = sanitizers.environment(found.package.extended[0].libraries)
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
        stops.roots += map(str, filter(None, [found.root(library)]))
        if manifest.is_extension:
            stops.functions += filter(None, [kernel.function])
        else:
            stops.functions += _functions(kernel, file or path)
    if not stops.functions:
        raise UnavailableError(
            f"there is no function to stop in for {found.qualified}. "
            + (
                lacking[0]
                if lacking
                else "Run 'opwright where', and set a breakpoint on that line."
            )
        )
    stops.notes = lacking[:1]
    if op := found.op:
        stops.names[op.name] = [
            *(arg.name for arg in op.args if arg.kind is not Kind.DTYPE),
            *(f"{result.name} (a result)" for result in op.results),
        ]
    for items in (stops.functions, stops.symbols, stops.roots):
        items[:] = dict.fromkeys(items)
    return stops


def stops_for(written: str, source: Path | None, scratch: Path) -> Stops:
    if not paddle_ops.is_built_in(written):
        stops = _in_package(find_op(written, source), scratch)
    else:
        kernels = [k for one in paddle_ops.describe(written)["forward"] for k in one["kernels"]]
        stops = Stops(written, [symbol for kernel in kernels for symbol in kernel["symbols"]])
        stops.roots = [str(source.absolute())] if source else []
        stops.notes = ["Paddle's wheels have no lines. For those, build Paddle with -g."]
        if not stops.functions:
            raise UnavailableError(f"the installed Paddle exports no function for {written}.")
    for text in (*stops.functions, *stops.symbols, *stops.roots):
        if not text.isprintable():
            raise UnavailableError(f"a debugger cannot take the name {text!r}. Rename it.")
    return stops
