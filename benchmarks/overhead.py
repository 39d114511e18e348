"""What a build, an import and a call cost, beside opwright's peers in the same run.

    pip install . -r benchmarks/requirements.txt
    python benchmarks/overhead.py

Every peer builds the op in benchmarks/peers/: out = alpha * x, called on one float32 element.
"""

import argparse
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from measure import (
    build_opwright,
    build_with_setup_py,
    cpu_seconds,
    nanoseconds,
    paddle_op,
    print_table,
)

PEERS = Path(__file__).with_name("peers")


def package(name):
    return Path(importlib.util.find_spec(name).submodule_search_locations[0])


def build_tvm_ffi(folder):
    """Only the compiler, with the flags of tvm_ffi.cpp: no Python starts."""
    home = package("tvm_ffi")
    flags = ["-std=c++17", "-O2", "-fPIC", "-shared", f"-I{home}/include", f"-L{home}/lib"]
    return cpu_seconds(folder, "g++", *flags, "scale.cc", "-ltvm_ffi", "-o", "scale.so")


def build_nanobind(folder):
    home = package("nanobind")
    includes = [home / "include", home / "ext/robin_map/include", sysconfig.get_path("include")]
    flags = [
        "-std=c++17",
        "-O3",
        "-DNDEBUG",
        "-fPIC",
        "-shared",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",
        "-fno-stack-protector",
    ]
    sources = ["scale.cc", home / "src/nb_combined.cpp"]
    return cpu_seconds(
        folder, "g++", *flags, *(f"-I{i}" for i in includes), *sources, "-o", "scale_nanobind.so"
    )


def compile_portable(folder):
    """The compiler alone, on the example's RMSNorm in four dtypes, for this machine's CPU."""
    log = subprocess.check_output(
        [sys.executable, "-m", "opwright", "build", "-v", "--targets", "native"],
        cwd=folder,
        text=True,
    )
    line = next(
        line for line in log.splitlines() if "rms_norm.cc" in line and "OW_RECORD" not in line
    )
    return cpu_seconds(folder, *shlex.split(line.partition("] ")[2]))


# The quick builds are repeated from cold, and the least is taken.
BUILDS = {
    "opwright": (build_opwright, 5),
    "tvm_ffi": (build_tvm_ffi, 5),
    "torch": (build_with_setup_py, 1),
    "paddle": (build_with_setup_py, 1),
    "nanobind": (build_nanobind, 1),
}


def measure_builds(work):
    seconds = {}
    for name, (build, repeats) in BUILDS.items():
        for _ in range(repeats):
            shutil.rmtree(work / name, ignore_errors=True)
            shutil.copytree(
                PEERS / name, work / name, ignore=shutil.ignore_patterns("build", "dist")
            )
            seconds[name] = min(build(work / name), seconds.get(name, float("inf")))
    example, folder = PEERS.parent.parent / "examples/llm_ops", work / "portable"
    for name in ("kernels/portable/rms_norm.cc", "kernels/rms_norm_row.h"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(example / name, folder / name)
    shutil.copy(PEERS / "opwright/pyproject.toml", folder)
    (folder / "ops.yaml").write_text((example / "ops.yaml").read_text().partition("  backward")[0])
    portable = ("A portable file in four dtypes, CPU s", compile_portable(folder))
    peers = {
        "TVM-FFI's compile": "tvm_ffi",
        "torch's setup.py": "torch",
        "Paddle's setup.py": "paddle",
    }
    return [
        ("Cold build, CPU s", seconds["opwright"], peer, seconds[name])
        for peer, name in peers.items()
    ] + [(*portable, "TVM-FFI's compile", seconds["tvm_ffi"])]


def measure_imports(work):
    def milliseconds(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return 1e3 * float(
            subprocess.check_output([sys.executable, "-c", code], cwd=work / "opwright/site")
        )

    ours, numpy = zip(
        *[(milliseconds("scale_opwright"), milliseconds("numpy")) for _ in range(15)], strict=True
    )
    return [("Import, ms", min(ours), "NumPy", min(numpy))]


def leaked_bytes(function, x):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident()
    for _ in range(1_000_000):
        function(x, 2.0)
    return resident() - before


def measure_calls(work):
    import numpy
    import paddle
    import torch
    import tvm_ffi

    sys.path[:0] = [str(work / "opwright/site"), str(work / "nanobind")]
    import scale_nanobind
    from scale_opwright import scale

    torch.ops.load_library(next(work.glob("torch/build/**/scale_torch*.so")))
    tvm_scale = tvm_ffi.load_module(str(work / "tvm_ffi/scale.so")).scale

    rows, leaks = [], []
    for name, x, peers in (
        ("NumPy", numpy.ones(1, "float32"), {"nanobind": scale_nanobind.scale}),
        (
            "torch",
            torch.ones(1),
            {"torch.ops": torch.ops.scale_torch.scale.default, "TVM-FFI, no guards": tvm_scale},
        ),
        (
            "Paddle",
            paddle.ones([1]),
            {
                "its custom op": paddle_op(work / "paddle", "scale_paddle"),
                "TVM-FFI, no guards": tvm_scale,
            },
        ),
    ):
        ours, *theirs = nanoseconds(x, scale, *peers.values())
        rows += [(f"Call from {name}, ns", ours, *pair) for pair in zip(peers, theirs, strict=True)]
        leaks.append(f"{name} {leaked_bytes(scale, x)}")
    return rows, f"Growth of resident memory over a million calls, in bytes: {', '.join(leaks)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="build in DIR; if it exists, time only imports and calls",
    )
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as temporary:
        work = (keep or Path(temporary, "work")).absolute()
        rows = [] if work.exists() else measure_builds(work)
        rows += measure_imports(work)
        calls, leaks = measure_calls(work)
    print_table(rows + calls)
    print(f"\n{leaks}")


if __name__ == "__main__":
    main()
