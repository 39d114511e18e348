"""Time the ops of examples/llm_ops on this machine's GPU, beside torch eager.

Prints Markdown. CUDA events time runs of whole calls from Python, so with few rows the figures are
mostly the cost of a launch.
"""

import argparse
import math
import sys
import tempfile

import torch
from levels import CALLS, WIDTH, Eager, build, cases, import_ops, print_header, print_row

import opwright


def microseconds(function, args):
    args = [x.clone() for x in args]
    function(*args)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(CALLS):
        function(*args)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS * 1e3


def measure(ops, rows, rounds):
    gpu = torch.cuda.get_device_name()
    print(f"\n{rows} x {WIDTH}, {gpu}, torch {torch.__version__}, best of {rounds}\n")
    print_header("Target", "torch (µs)", "llm_ops (µs)", "llm_ops vs torch")
    for name, dtype, args in cases(rows, "cuda"):
        op, eager, own = getattr(ops, name), math.inf, math.inf
        for _ in range(rounds):  # in turns, so that both meet the same load
            eager = min(eager, microseconds(getattr(Eager, name), args))
            own = min(own, microseconds(op, args))
        target = opwright.explain(op, *args).target
        print_row(f"`{name}`", dtype, target, f"{eager:.1f}", f"{own:.1f}", f"{eager / own:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="timings to take the best of")
    parser.add_argument("--rows", type=int, nargs="+", default=[32, 4096], help="a table for each")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} sees no GPU. To time the CPU, run benchmarks/levels.py."
        )
    with tempfile.TemporaryDirectory() as folder:
        build("native", folder)
        ops = import_ops(folder)
        for rows in options.rows:
            measure(ops, rows, options.rounds)


if __name__ == "__main__":
    main()
