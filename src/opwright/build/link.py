"""Links one op library so that C++ names in different files and folders stay apart.

Two files that each define `template <class T> void RmsNorm(...)` would otherwise be merged by the
linker, and one would silently run in place of the other. ninja runs this file as a script with a
JSON description, so it imports nothing of opwright.
"""

from __future__ import annotations

import collections
import json
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple


class _Object(NamedTuple):
    path: str
    defined: set[str]
    weak_code: set[str]
    undefined: set[str]


class _Linker:
    def __init__(self, tools: dict[str, str], scratch: str) -> None:
        self.tools, self.scratch, self.count = tools, scratch, 0

    def read(self, path: str) -> _Object:
        listing = subprocess.check_output(
            [self.tools["nm"], "-gP", path], text=True, errors="replace"
        )
        kinds = {line.split()[0]: line.split()[1] for line in listing.splitlines()}
        undefined = {name for name, kind in kinds.items() if kind in "Uwv"}
        weak_code = {name for name, kind in kinds.items() if kind == "W"}
        return _Object(path, set(kinds) - undefined, weak_code, undefined)

    def merge(self, paths: list[str], private: set[str]) -> list[str]:
        """One object in place of `paths`, in which the `private` names are local."""
        if not private:
            return paths
        self.count += 1
        merged = os.path.join(self.scratch, f"part{self.count}.o")
        with open(f"{merged}.names", "w") as file:
            file.writelines(f"{name}\n" for name in sorted(private))
        with open(f"{merged}.inputs", "w", errors="surrogateescape") as file:
            file.write(_response(paths))
        # Section groups go first: the linker drops a group by its name, even if its symbols are
        # local.
        subprocess.check_call(
            [self.tools["ld"], "-r", "--force-group-allocation", "-o", merged, f"@{merged}.inputs"]
        )
        subprocess.check_call([self.tools["objcopy"], f"--localize-symbols={merged}.names", merged])
        return [merged]

    def isolate(self, folders: list[list[str]]) -> list[str]:
        """Each file keeps its own inline functions and templates, and each folder its own names."""
        objects = [[self.read(path) for path in folder] for folder in folders]
        in_folders = _repeated(
            [set().union(*(one.defined for one in folder)) for folder in objects]
        )
        result = []
        for folder in objects:
            imported = set().union(*(one.undefined for one in folder))
            in_files = _repeated([one.defined for one in folder]) - imported
            paths = [
                path for one in folder for path in self.merge([one.path], one.weak_code & in_files)
            ]
            result += self.merge(paths, in_folders & set().union(*(one.defined for one in folder)))
        return result


def _repeated(sets: list[set[str]]) -> set[str]:
    counts = collections.Counter(name for names in sets for name in names)
    return {name for name, count in counts.items() if count > 1}


def _response(paths: list[str]) -> str:
    return "".join("".join(f"\\{c}" if c in " '\"\\" else c for c in path) + "\n" for path in paths)


def _split_symbols(objcopy: str, library: str) -> None:
    """The library keeps its functions' names, which profilers read."""
    options = ["--only-keep-debug", "--compress-debug-sections"]
    subprocess.check_call([objcopy, *options, library, f"{library}.debug"])
    subprocess.check_call([objcopy, "--strip-debug", library])


def main(description: str) -> int:
    with open(description) as file:
        job = json.load(file)
    output = job["output"]
    with tempfile.TemporaryDirectory(dir=os.path.dirname(output)) as scratch:
        try:
            objects = _Linker(job["tools"], scratch).isolate(job["folders"]) + job["shared"]
            with open(
                inputs := os.path.join(scratch, "inputs"), "w", errors="surrogateescape"
            ) as file:
                file.write(_response(objects))
            linked = os.path.join(scratch, os.path.basename(output))
            subprocess.check_call([*job["command"], "-o", linked, f"@{inputs}", *job["libraries"]])
            if job["split"]:
                _split_symbols(job["tools"]["objcopy"], linked)
                os.replace(f"{linked}.debug", f"{output}.debug")
        except subprocess.CalledProcessError as error:
            return error.returncode if error.returncode > 0 else 128 - error.returncode
        os.replace(linked, output)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
