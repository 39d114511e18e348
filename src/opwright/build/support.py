"""Our own sources that go into op libraries. Projects share their objects, through the cache."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import opwright
from opwright import backends
from opwright.backends.targets import Target
from opwright.build.engine.flags import spelled_out
from opwright.build.engine.workspace import Workspace
from opwright.build.languages.cxx import CXX, host_tool
from opwright.project.settings import Flags
from opwright.project.sources import Source
from opwright.util.files import cache_folder, write_if_changed

CPU_LOOPS = ("portable/cpu/loops.cc", "portable/cpu/indexed.cc")
_NOT_HOT = ("derive/engine.cc", "derive/tracer.cc")  # they take twice as long to compile at -O2


def needed_by(source: Source, target: Target) -> list[str]:
    """The parts of portable.h that are no templates."""
    if not source.uses_portable:
        return []
    parts = ["portable/plan.cc"]
    if backends.of(target).runs_programs:
        parts.append("portable/record.cc")
    elif source.language_for(target) is CXX:
        parts += CPU_LOOPS
    return parts


class Support:
    """Its objects are built for the baseline CPU, so that a project's libraries can share them."""

    def __init__(self, space: Workspace) -> None:
        self.headers = f"{space.folder}/include"
        self._space = space
        self._digest = hashlib.sha256()
        self._compiled: dict[str, Path] = {}  # each new object, and its place in the cache

    def copy_headers(self) -> None:
        """So that a fresh build environment with the same opwright recompiles nothing."""
        headers = Path(opwright.__file__).with_name("include")
        for header in sorted(path for path in headers.rglob("*") if path.is_file()):
            text = header.read_bytes()
            self._space.write(f"include/{header.relative_to(headers)}", text)
            self._digest.update(text)

    def entry(self, variant: str) -> str:
        """The object with a library's entry point, for a toolchain's `entry`."""
        flags = Flags(
            include_dirs=(self.headers,),
            defines=(f"OW_ENTRY_{variant.upper()}",),
            cxx_flags=("-O1",),
        )
        source = f"{self.headers}/opwright/detail/entry.cc"
        return CXX.plan_ours(self._space, source, flags, variant)

    def part(self, name: str) -> str:
        """The object of one of the sources that `needed_by` names."""
        space = self._space
        source = f"{self.headers}/opwright/{name}"
        level = ("-O1",) if name in _NOT_HOT else ("-O2", "-ftree-vectorize")
        flags = Flags(include_dirs=(self.headers,), cxx_flags=level)
        command = CXX.command(space, flags, space.compiler.baseline)
        command += space.compiler.exact_flags()
        variant = backends.HOST.name
        flags_in_full = spelled_out(command, space.root)
        # The flags of the environment may name a header or a plugin, which may change.
        if any(word.startswith(("-include", "-fplugin")) for word in flags_in_full):
            return space.compile(source, command, host_tool(space), variant)
        key = self._digest.copy()
        words = [word for word in flags_in_full if space.folder not in word]
        key.update(os.fsencode(repr((name, space.compiler, words))))
        own = f"objects/opwright/{Path(name).stem}-{key.hexdigest()[:16]}.o"
        cached = cache_folder() / own
        try:
            path = space.write(own, cached.read_bytes())
        except OSError:
            path = f"{space.folder}/{own}"
            self._compiled[path] = cached
            return space.compile(source, command, host_tool(space), variant, output=path)
        with contextlib.suppress(OSError):
            os.utime(cached)  # the cache drops what has gone unused for longest
        return path

    def keep(self) -> None:
        """After the build. Without a cache that can be written, the next project compiles again."""
        for made, cached in self._compiled.items():
            with contextlib.suppress(OSError):
                write_if_changed(cached, (self._space.root / made).read_bytes())
