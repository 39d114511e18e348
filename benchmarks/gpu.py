"""Time portable kernels on this machine's GPU, beside torch eager, torch.compile and a device copy.

Prints Markdown. CUDA events time runs of whole calls from Python, so with few rows the figures are
mostly the cost of a launch. "Of a copy" is the op's bytes a second over `Tensor.copy_`'s. The bar
is 85% of that, and no slower than torch.compile.
"""

import argparse
import functools
import itertools
import sys
import tempfile

import torch
from workloads import PLAIN, arguments, build, import_ops, print_header, print_row, size

import opwright


def microseconds(call, calls):
    call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls * 1e3


def measure(ops, options):
    print(
        f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}, best of {options.rounds}\n"
    )
    print_header("Target", "µs", "GB/s", "Speed-up on eager", "On compile", "Of a copy", "Bar")
    for name, dtype, shape in itertools.product(PLAIN, ("float32", "bfloat16"), options.sizes):
        args = arguments(name, *shape, dtype, "cuda")
        torch.compiler.reset()
        compiled, out = torch.compile(PLAIN[name], dynamic=False), ops[name](*args)
        torch.testing.assert_close(out, compiled(*args), rtol=2e-2, atol=2e-2)
        moved = args[0].nbytes + out.nbytes
        source = torch.ones(moved // 2, dtype=torch.uint8, device="cuda")
        calls = [functools.partial(f, *args) for f in (ops[name], PLAIN[name], compiled)]
        calls.append(functools.partial(source.clone().copy_, source))
        rounds = (
            [microseconds(call, options.calls) for call in calls]  # in turns
            for _ in range(options.rounds)
        )
        ours, eager, theirs, copy = map(min, zip(*rounds, strict=True))
        print_row(
            f"`{name}`",
            dtype,
            "{} x {}".format(*shape),
            opwright.explain(ops[name], *args).target,
            *(f"{ours:.1f}", f"{moved / ours / 1e3:.0f}", f"{eager / ours:.2f}"),
            *(f"{theirs / ours:.2f}", f"{copy / ours:.0%}"),
            "met" if copy / ours >= 0.85 and theirs >= ours else "missed",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="timings to take the best of")
    parser.add_argument("--calls", type=int, default=20, help="in one timing")
    parser.add_argument("--sizes", nargs="+", type=size, default=[(1, 4096), (4096, 4096)])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} sees no GPU. To time the CPU, run benchmarks/kernels.py."
        )
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        measure(import_ops(folder), options)


if __name__ == "__main__":
    main()
