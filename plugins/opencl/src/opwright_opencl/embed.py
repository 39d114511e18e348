"""Turns NAME.cl into an object that defines the OwClCode ow_cl_NAME. It takes gcc's options."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

_SPIR = (
    *("-x", "cl", "-cl-std=CL1.2", "-Xclang", "-finclude-default-header"),
    *("-target", "spir64", "-O2", "-emit-llvm", "-c"),
)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--clang")
    for flag in ("-I", "-D"):
        parser.add_argument(flag, action="append", default=[])
    parser.add_argument("-MD", action="store_true")
    for flag in ("-MF", "-c", "-o"):
        parser.add_argument(flag, required=True)
    given = parser.parse_args()
    includes = [f"-I{folder}" for folder in given.I]
    flags = [
        *includes,
        *(f"-D{define}" for define in given.D),
        "-MD",
        "-MF",
        given.MF,
        "-MT",
        given.o,
    ]
    host = shlex.split(os.environ.get("CXX", "")) or ["g++"]
    # The driver has no use of the project's headers, so text is preprocessed here.
    first = (
        [given.clang, *_SPIR] if given.clang else [*host, "-x", "c", "-E", "-undef", "-nostdinc"]
    )
    made = subprocess.run([*first, *flags, given.c, "-o", "-"], stdout=subprocess.PIPE, check=False)
    if made.returncode:
        return made.returncode
    code = (
        made.stdout
        if given.clang
        else re.sub(rb'(?m)^# (\d+ ".*")[ \d]*$', rb"#line \1", made.stdout)
    )
    code = code if given.clang else re.sub(rb"(?m)^#line 0 .*$", b"", code)
    name = re.sub(r"\W", "_", Path(given.c).stem, flags=re.ASCII)
    source = (
        "#include <opwright_opencl_abi.h>\n"
        f"static const unsigned char data[] = {{{''.join(f'{byte},' for byte in code)}0}};\n"
        f"const OwClCode ow_cl_{name} = "
        f'{{"{name}.cl", data, {len(code)}, {int(bool(given.clang))}}};\n'
    )
    command = [
        *host,
        "-x",
        "c",
        "-fPIC",
        "-fvisibility=hidden",
        *includes,
        "-c",
        "-",
        "-o",
        given.o,
    ]
    return subprocess.run(command, input=source.encode(), check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
