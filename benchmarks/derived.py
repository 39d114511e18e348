"""Derived gradients beside those written by hand in by_hand/, and beside torch.compile's.

Prints Markdown. `time` calls the two gradient ops directly, and then times torch's backward pass
through the derived op and through the compiled function. `bytes` counts the gradient ops' traffic
on an emulated GPU. `compile` times each file, beside itself without `backward`.
"""

import argparse
import collections
import functools
import inspect
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch._functorch.config
from kernels import again_on_one_core_and_all, microseconds
from measure import cpu_seconds
from workloads import HERE, IN_TORCH, PROJECTS, arguments, print_header, print_row, size

import opwright

OPS = ["rms_norm", "layer_norm", "softmax", "silu_and_mul", "gelu"]
DERIVED = PROJECTS["llm_ops"]
BY_HAND = HERE / "by_hand"
OPWRIGHT = sys.executable, "-m", "opwright"


def gradient_call(ops, name, args, out_grad):
    known = dict(zip(["x", "weight", "bias"], args, strict=False))
    known |= {"out": getattr(ops, name)(*args), "out_grad": out_grad, "approximate": False}
    known |= {"bias_shape": list(args[0].shape[-1:]), "eps": 1e-6}
    function = getattr(ops, f"{name}_grad")
    parameters = inspect.signature(function).parameters.values()
    required = [known[p.name] for p in parameters if p.default is inspect.Parameter.empty]
    return functools.partial(function, *required)


def backward_pass(function, args, out_grad):
    inputs = [arg.clone().requires_grad_() for arg in args]
    out = function(*inputs)

    def run():
        for tensor in inputs:
            tensor.grad = None
        out.backward(out_grad, retain_graph=True)

    return run


def time_gradients(options):
    derived, by_hand = (opwright.load(project) for project in (DERIVED, BY_HAND))
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    torch._functorch.config.donated_buffer = False  # which a retained graph does not allow
    print(f"\n{opwright.explain(derived.rms_norm).target}, {cores} core(s)\n")
    print_header("µs", "Over by hand", "Backward pass, µs", "Over torch.compile's")
    for name, dtype, shape in itertools.product(options.ops, options.dtypes, options.sizes):
        args = arguments(name, *shape, dtype)
        out_grad = torch.randn_like(getattr(derived, name)(*args))
        torch.compiler.reset()
        compiled = torch.compile(IN_TORCH[name], dynamic=False)
        calls = [gradient_call(ops, name, args, out_grad) for ops in (derived, by_hand)]
        calls += [backward_pass(f, args, out_grad) for f in (getattr(derived, name), compiled)]
        torch.testing.assert_close(calls[0](), calls[1](), rtol=2e-2, atol=2e-2)
        ours, hand, whole, peer = microseconds(calls, options.rounds)
        cells = f"{ours:.1f}", f"{ours / hand:.2f}", f"{whole:.1f}", f"{whole / peer:.2f}"
        print_row(f"`{name}`", dtype, "{} x {}".format(*shape), *cells)


def count_bytes(options):
    def moved(project):
        words = ["--emulate", "sm_90", "--targets", "sm_90", "--json", "--sizes", "512x4096"]
        words += ["--dtypes", ",".join(options.dtypes)]
        words += ["--op", ",".join(f"{name}_grad" for name in options.ops)]
        totals = collections.Counter()
        for launch in json.loads(subprocess.check_output([*OPWRIGHT, "bench", project, *words]))[
            "launches"
        ]:
            totals[launch["op"], launch["types"]["T"]] += (
                launch["bytes_read"] + launch["bytes_written"]
            )
        return totals

    derived, by_hand = moved(DERIVED), moved(BY_HAND)
    print_header("MB", "Over by hand")
    for (name, dtype), ours in derived.items():
        cells = f"{ours / 1e6:.1f}", f"{ours / by_hand[name, dtype]:.3f}"
        print_row(f"`{name}`", dtype, "512 x 4096", *cells)


def compile_seconds(project, target):
    """By op, the time of all that is compiled for its file, from ninja's log of a serial build."""
    shutil.rmtree(project / "build", ignore_errors=True)
    cpu_seconds(project, *OPWRIGHT, "build", "--targets", target, "-j1")
    seconds = collections.Counter()
    for line in (project / "build/opwright/.ninja_log").read_text().splitlines()[1:]:
        start, end, _, output, _ = line.split("\t")
        stem = re.fullmatch(r"(\w+?)(_grad)?\.cc-.*\.o", Path(output).name)
        seconds[stem[1] if stem else ""] += (int(end) - int(start)) / 1000
    return seconds


def time_compiles(options):
    with tempfile.TemporaryDirectory() as folder:
        derived, plain, by_hand = (
            shutil.copytree(source, Path(folder, name), ignore=shutil.ignore_patterns("build"))
            for name, source in [("derived", DERIVED), ("plain", DERIVED), ("by_hand", BY_HAND)]
        )
        declarations = (plain / "ops.yaml").read_text()
        (plain / "ops.yaml").write_text(declarations.replace("  backward: auto\n", ""))
        print_header("s", "Over no gradient", "Over by hand", first=("File", "Target"))
        for target in (opwright.explain(opwright.load(BY_HAND).gelu).target, "sm_90"):
            compile_seconds(derived, target)  # so that opwright's own objects are in its cache
            ours, bare, hand = (compile_seconds(one, target) for one in (derived, plain, by_hand))
            for name in options.ops:
                cells = ours[name], ours[name] / bare[name], ours[name] / hand[name]
                print_row(f"`{name}`", target, *(f"{cell:.2f}" for cell in cells))
            whole = [sum(seconds.values()) for seconds in (ours, bare)]
            print_row("The project", target, f"{whole[0]:.2f}", f"{whole[0] / whole[1]:.2f}", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="time, bytes or compile. The default is all")
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument(
        "--sizes", nargs="+", type=size, default=[(1, 576), (32, 4096), (512, 1024), (4096, 4096)]
    )
    parser.add_argument("--rounds", type=int, default=9, help="timings to take the best of")
    parser.add_argument("--here", action="store_true", help="time in this process, on its cores")
    options = parser.parse_args()
    if options.here:
        return time_gradients(options)
    parts = options.parts or ["time", "bytes", "compile"]
    if "time" in parts:
        again_on_one_core_and_all("--here")
    if "bytes" in parts:
        count_bytes(options)
    if "compile" in parts:
        time_compiles(options)
    return None


if __name__ == "__main__":
    main()
