"""One copy of CUDA's static runtime, for all the libraries of a module.

Each function is exported under a name and a version of ours, so that no call can reach a
framework's own runtime, which may be of another release.
"""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from opwright.build import commands
from opwright.build.compiler import ask
from opwright.build.workspace import Workspace
from opwright.errors import BuildError
from opwright.project.settings import Flags
from opwright.targets.names import baseline
from opwright.targets.rules import show_version

_ARCHIVE = "libcudart_static.a"
_PUSH = "__cudaPushCallConfiguration"  # entry.cc wraps it again, and so needs a second name


class CudaRuntime(NamedTuple):
    path: str
    flags: list[str]  # they link a library against it


@functools.cache
def _functions(nm: str, archive: str, _changed: int) -> list[str]:
    listing = ask([nm, "-gP", "--defined-only", archive])
    return sorted(set(re.findall(r"^((?:__)?cuda\w+) T ", listing, re.MULTILINE)))


def plan_runtime(space: Workspace, folder: str = "") -> CudaRuntime:
    """`folder` is that of the module's libraries, with its slash."""
    toolkit, compiler = space.toolkit, space.compiler
    places = (os.path.join(place, _ARCHIVE) for place in toolkit.library_dirs)
    archive = next(filter(os.path.isfile, places), None)
    archive = archive or ask([*compiler.command, f"-print-file-name={_ARCHIVE}"]).strip()
    if not os.path.isfile(archive):
        raise BuildError(f"{toolkit} has no {_ARCHIVE}. Install its runtime's development files.")
    functions = _functions(space.binutils["nm"], archive, os.stat(archive).st_mtime_ns)
    version, jump = show_version(toolkit.version), "jmp" if compiler.machine == "x86_64" else "b"
    names = {f"__wrap_{name}": name for name in functions} | {"opwright_push_configuration": _PUSH}
    source = "".join(
        f'__asm__(".text\\n.globl {ours}\\n.type {ours}, %function\\n{ours}: {jump} {theirs}");\n'
        for ours, theirs in names.items()
    )
    command = commands.host_command(space, Flags(), baseline(compiler.machine), "c")
    jumps = space.compile(space.write("cuda/runtime.c", source), command, "cuda", compiler)
    script = f"OPWRIGHT_CUDA_{version} {{ global: __wrap_*; opwright_*; local: *; }};\n"
    exports, name = space.write("cuda/runtime.map", script), f"lib-cuda-runtime-{version}.so.1"
    space.link(
        folder + name,
        f"link the CUDA runtime{f' of {folder[:-1]}' if folder else ''}",
        [
            *commands.link_command(space, Flags()),
            "-Wl,-s,-z,defs",
            f"-Wl,-soname,{name}",
            "-Xlinker",
            f"--version-script={exports}",
        ],
        [archive, "-ldl", "-lrt", "-pthread"],
        [],
        [jumps],
        [exports, archive],
    )
    wraps = space.write("cuda/wraps", "".join(f"-Wl,--wrap={name}\n" for name in functions))
    path = f"{space.folder}/libraries/{folder}{name}"
    return CudaRuntime(path, [path, f"@{wraps}", "-Wl,-rpath,$ORIGIN"])
