"""Links one op library so that C++ names in different files and folders stay apart.

Two files that each define `template <class T> void RmsNorm(...)` would otherwise be merged by the
linker, and one would silently run in place of the other. ninja runs this file as a script with a
JSON description, so it imports nothing of opwright.
"""

from __future__ import annotations

import collections
import itertools
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

_SHF_ALLOC = 2
_SHT_NOBITS = 8
# opwright's own functions for messages, which nearly every file has, and all alike.
_OURS = re.compile(
    r"_ZNK?2ow6detail(4Fail|8FailAxis|3Log|7Message|7Failure)"
    r"(3Add|3Put|6Format|4what|17basic_string_view|11char_traits|[AST]\d*_|[CD][0-5]|\D)*"
)


class Job(NamedTuple):
    output: str
    command: list[str]
    libraries: list[str]
    folders: list[list[str]]  # objects, by the folder of their sources
    shared: list[str]  # objects whose names all may see
    far_from: int  # past this many bytes, `far_sections` go after all else
    far_sections: list[str]
    splits_symbols: bool
    tools: dict[str, str]

    @property
    def objects(self) -> list[str]:
        return [*itertools.chain.from_iterable(self.folders), *self.shared]


class _Object(NamedTuple):
    path: str
    defined: set[str]
    weak_code: set[str]
    undefined: set[str]


class _Linker:
    def __init__(self, tools: dict[str, str], scratch: str) -> None:
        self.tools = tools
        self.scratch = scratch
        self.numbers = itertools.count()

    def listed(self, name: str, lines: Iterable[str]) -> str:
        path = os.path.join(self.scratch, f"{name}{next(self.numbers)}")
        with open(path, "w", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path

    def response(self, paths: list[str]) -> str:
        escaped = (re.sub(r"""([ '"\\])""", r"\\\1", path) for path in paths)
        return "@" + self.listed("inputs", escaped)

    def read(self, paths: list[str]) -> list[_Object]:
        command = [self.tools["nm"], "-gPA", self.response(paths)]
        kinds: dict[str, dict[str, str]] = {path: {} for path in paths}
        for line in os.fsdecode(subprocess.check_output(command)).splitlines():
            path, _, rest = line.rpartition(": ")
            name, kind, *_ = rest.split()
            kinds[path][name] = kind
        return [
            _Object(
                path,
                {name for name, kind in own.items() if kind not in "Uwv"},
                {name for name, kind in own.items() if kind == "W" and not _OURS.fullmatch(name)},
                {name for name, kind in own.items() if kind in "Uwv"},
            )
            for path, own in kinds.items()
        ]

    def merge(self, paths: list[str], private: set[str]) -> list[str]:
        """One object in place of `paths`, in which the `private` names are local."""
        if not private:
            return paths
        merged = os.path.join(self.scratch, f"part{next(self.numbers)}.o")
        # Section groups go first: the linker drops a group by its name, even if its symbols are
        # local.
        options = ["-r", "--force-group-allocation", "-o", merged]
        subprocess.check_call([self.tools["ld"], *options, self.response(paths)])
        names = self.listed("names", sorted(private))
        subprocess.check_call([self.tools["objcopy"], f"--localize-symbols={names}", merged])
        return [merged]

    def isolate(self, folders: list[list[str]]) -> list[str]:
        """Each file keeps its own inline functions and templates, and each folder its own names."""
        if not any(folders):
            return []
        # One run of nm for all: it takes longer to load its plugins than to read a file.
        read = {file.path: file for file in self.read([*itertools.chain.from_iterable(folders)])}
        objects = [[read[path] for path in folder] for folder in folders]
        defined = [set[str]().union(*(file.defined for file in folder)) for folder in objects]
        in_several_folders = _repeated(defined)
        result = []
        for folder, names in zip(objects, defined, strict=True):
            result += self.merge(self.isolate_files(folder), names & in_several_folders)
        return result

    def isolate_files(self, folder: list[_Object]) -> list[str]:
        imported = set[str]().union(*(file.undefined for file in folder))
        clashing = _repeated([file.defined for file in folder]) - imported
        with ThreadPoolExecutor(2) as pool:
            merged = pool.map(
                lambda file: self.merge([file.path], file.weak_code & clashing), folder
            )
            return list(itertools.chain.from_iterable(merged))


def _repeated(sets: list[set[str]]) -> set[str]:
    counts = collections.Counter(name for names in sets for name in names)
    return {name for name, count in counts.items() if count > 1}


def _loaded_bytes(path: str) -> int:
    """Those of an object's sections that a library holds in its file, and loads."""
    with open(path, "rb") as file:
        table, count = struct.unpack("<40xQ12xH2x", file.read(64))
        file.seek(table)
        count = count or struct.unpack("<32xQ24x", file.read(64))[0]  # too many for the header
        file.seek(table)
        sections = struct.iter_unpack("<4xIQ16xQ24x", file.read(64 * count))
        return sum(
            size for kind, flags, size in sections if flags & _SHF_ALLOC and kind != _SHT_NOBITS
        )


def _placing_last(sections: list[str]) -> str:
    """A linker script. GPU code is reached only through 64-bit addresses, so with its sections
    last, the rest stays within the 2 GiB that 32-bit offsets reach."""
    rules = " ".join(f"{name} : {{ *({name}) }}" for name in sections)
    return f"SECTIONS {{ {rules} }} INSERT AFTER .bss;"


def _split_symbols(objcopy: str, library: str) -> None:
    """The library keeps its functions' names, which profilers read."""
    options = ["--only-keep-debug", "--compress-debug-sections"]
    subprocess.check_call([objcopy, *options, library, f"{library}.debug"])
    subprocess.check_call([objcopy, "--strip-debug", library])


def _link(job: Job, scratch: str) -> None:
    linker = _Linker(job.tools, scratch)
    linked = os.path.join(scratch, "library")
    sizes = {path: _loaded_bytes(path) for path in job.objects}
    command = list(job.command)
    if sum(sizes.values()) > job.far_from:
        command += ["-T", linker.listed("far", [_placing_last(job.far_sections)])]
    objects = linker.response(linker.isolate(job.folders) + job.shared)
    subprocess.check_call([*command, "-o", linked, objects, *job.libraries])
    if job.splits_symbols:
        _split_symbols(job.tools["objcopy"], linked)
        os.replace(f"{linked}.debug", f"{job.output}.debug")
    os.replace(linker.listed("sizes", [json.dumps(sizes)]), f"{job.output}.sizes")
    os.replace(linked, job.output)


def main(job_file: str) -> int:
    with open(job_file) as file:
        job = Job(**json.load(file))
    scratch = f"{job.output}.scratch"
    shutil.rmtree(scratch, ignore_errors=True)  # a killed build's
    os.mkdir(scratch)
    try:
        _link(job, scratch)
    except subprocess.CalledProcessError as error:
        return error.returncode if error.returncode > 0 else 128 - error.returncode
    finally:
        shutil.rmtree(scratch)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
