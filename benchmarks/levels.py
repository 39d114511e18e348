"""Time the ops of examples/llm_ops on each CPU level that runs here, beside torch eager.

Prints Markdown. Times are for whole calls from Python on torch tensors, allocation included.
"""

import argparse
import importlib
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

import opwright

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "llm_ops"
LEVELS = {"x86_64": ["x86-64", "x86-64-v3", "x86-64-v4"], "aarch64": ["aarch64"]}
ROWS, WIDTH, HEAD = 32, 4096, 128
CALLS = 20  # in one timing


class Eager:
    """Each op as it would be written with torch alone."""

    @staticmethod
    def rms_norm(x, weight):
        return functional.rms_norm(x, weight.shape, weight, 1e-6)

    @staticmethod
    def fused_add_rms_norm(x, residual, weight):
        return functional.rms_norm(residual.add_(x), weight.shape, weight, 1e-6)

    @staticmethod
    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, weight.shape, weight, bias)

    @staticmethod
    def silu_and_mul(x):
        gate, up = x.chunk(2, dim=-1)
        return functional.silu(gate) * up

    @staticmethod
    def rotary_embedding(positions, query, key, cache):
        cos, sin = cache[positions, None].chunk(2, dim=-1)
        halves = (query.chunk(2, dim=-1), key.chunk(2, dim=-1))
        return [torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1) for a, b in halves]

    @staticmethod
    def get_padding_offset(input_ids, seq_lens):
        arange = partial(torch.arange, device=input_ids.device)
        kept = (arange(input_ids.shape[1]) < seq_lens[:, None]).flatten().nonzero()[:, 0]
        return (
            input_ids.take(kept),
            kept - arange(len(kept)),
            functional.pad(seq_lens.cumsum(0), (1, 0)),
        )


def cases(rows, device):
    """Yield an op's name, a dtype's name and the arguments. The main input is rows x WIDTH."""
    torch.manual_seed(0)
    for dtype in ("float32", "bfloat16"):
        random = partial(torch.randn, dtype=getattr(torch, dtype), device=device)
        x, weight, bias = random(rows, WIDTH), random(WIDTH), random(WIDTH)
        yield "rms_norm", dtype, (x, weight)
        # Repeated in place, any other weight would drive some columns into the slow subnormals.
        yield "fused_add_rms_norm", dtype, (x.clone(), random(rows, WIDTH), torch.ones_like(weight))
        yield "layer_norm", dtype, (x, weight, bias)
        yield "silu_and_mul", dtype, (x,)
        angles = random(rows, HEAD // 2)
        cache = torch.cat([angles.cos(), angles.sin()], dim=-1)
        query, key = random(rows, WIDTH // HEAD, HEAD).chunk(2, dim=1)
        yield "rotary_embedding", dtype, (torch.arange(rows, device=device), query, key, cache)
    below_width = partial(torch.randint, WIDTH, device=device)
    yield "get_padding_offset", "int64", (below_width((rows, WIDTH)), below_width((rows,)))


def build(targets, folder):
    command = ["opwright", "build", EXAMPLE, "--targets", targets, "--into", folder]
    if subprocess.run([sys.executable, "-m", *command], stdout=sys.stderr).returncode:
        sys.exit(f"{EXAMPLE} did not build.")


def import_ops(folder):
    sys.path.insert(0, folder)
    return importlib.import_module("llm_ops")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print_row("Op", "dtype", *cells)
    print_row("---", "---", *["--:"] * len(cells))


def microseconds(function, args):
    args = [x.clone() for x in args]
    # Warm up for long enough that the other side's idle threads have stopped spinning.
    settled = time.perf_counter() + 0.02
    while time.perf_counter() < settled:
        function(*args)
    start = time.perf_counter()
    for _ in range(CALLS):
        function(*args)
    return (time.perf_counter() - start) / CALLS * 1e6


def measure(ops, rounds):
    threads = int(os.environ["OPWRIGHT_NUM_THREADS"])
    torch.set_num_threads(threads)
    levels = opwright.explain(ops.rms_norm).usable[::-1]
    print(f"\n{ROWS} x {WIDTH}, {threads} thread(s), torch {torch.__version__}, best of {rounds}\n")
    print_header(
        *(f"{name} (µs)" for name in ("torch", *levels)),
        *(f"{level} vs {levels[0]}" for level in levels[1:]),
        *(f"{level} vs torch" for level in levels),
    )
    for name, dtype, args in cases(ROWS, "cpu"):
        eager, best = math.inf, dict.fromkeys(levels, math.inf)
        for _ in range(rounds):  # in turns, so that all meet the same load
            eager = min(eager, microseconds(getattr(Eager, name), args))
            for level in levels:
                with opwright.use(level):
                    best[level] = min(best[level], microseconds(getattr(ops, name), args))
        print_row(
            f"`{name}`",
            dtype,
            *(f"{taken:.1f}" for taken in (eager, *best.values())),
            *(f"{best[levels[0]] / best[level]:.2f}x" for level in levels[1:]),
            *(f"{eager / best[level]:.2f}x" for level in levels),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="timings to take the best of")
    parser.add_argument("--built", help=argparse.SUPPRESS)  # set in the process that measures
    options = parser.parse_args()
    if options.built:
        measure(import_ops(options.built), options.rounds)
        return
    with tempfile.TemporaryDirectory() as folder:
        build(",".join(LEVELS[platform.machine()]), folder)
        # opwright reads its thread count once, so each count needs a process of its own.
        for threads in sorted({1, torch.get_num_threads()}):
            subprocess.run(
                [sys.executable, __file__, "--built", folder, "--rounds", str(options.rounds)],
                env=os.environ | {"OPWRIGHT_NUM_THREADS": str(threads)},
                check=True,
            )


if __name__ == "__main__":
    main()
