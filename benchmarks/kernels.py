"""Time portable kernels on the CPU, beside torch eager, torch.compile, jax.jit and a plain copy.

Prints Markdown. Times are for whole calls from Python, allocation included. The last column is the
op's bytes a second into `out=`, over those of `Tensor.copy_`. It is given for sizes out of cache.
"""

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time

import torch
import torch._dynamo
from torch.utils._pytree import tree_leaves
from workloads import (
    IN_TORCH,
    WRITTEN,
    arguments,
    build,
    import_ops,
    in_jax,
    print_header,
    print_row,
    size,
)

import opwright


def microseconds(calls, rounds):
    """The best for each, taken in turns so that all meet the same load."""

    def timed(call):
        # For long enough that the threads of the one before have stopped spinning.
        settled, count = time.perf_counter() + 0.015, 0
        while time.perf_counter() < settled or not count:
            call()
            count += 1
        start = time.perf_counter()
        for _ in range(count := count // 3 + 1):
            call()
        return (time.perf_counter() - start) / count * 1e6

    return [
        min(times) for times in zip(*([*map(timed, calls)] for _ in range(rounds)), strict=True)
    ]


def again_on_one_core_and_all(*words):
    """Nothing but the cores that a process may use limits every framework's threads."""
    for cores in dict.fromkeys(tuple(sorted(os.sched_getaffinity(0))[:n]) for n in (1, None)):
        subprocess.run(
            [sys.executable, *sys.argv, *words],
            preexec_fn=functools.partial(os.sched_setaffinity, 0, cores),
            check=True,
        )


def jax_call(name, args):
    """What it writes is donated, and takes the old arguments' place."""
    import jax

    def converted(arg):
        if arg.is_floating_point():
            return jax.numpy.asarray(arg.float().numpy(), str(arg.dtype).removeprefix("torch."))
        return jax.numpy.asarray(arg.numpy())

    jitted = in_jax(name)
    arrays = [None if arg is None else converted(arg) for arg in args]

    def call():
        results = jax.block_until_ready(jitted(*arrays))
        for number, place in enumerate(WRITTEN.get(name, ())):
            arrays[place] = results[number]

    return jitted and call


def assert_same(name, functions, args):
    def outcome(function):
        own = [None if arg is None else arg.clone() for arg in args]
        results = function(*own)
        if results is None:
            results = [own[place] for place in WRITTEN[name]]
        return [tensor.float() for tensor in tree_leaves(results) if tensor is not None]

    if name != "dropout":
        torch.testing.assert_close(*map(outcome, functions), rtol=0.13, atol=5e-2)


def measure(ops, options):
    import jax

    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    torch._dynamo.config.capture_dynamic_output_shape_ops = True
    target = opwright.explain(ops["rms_norm"]).target
    print(f"\n{target}, {cores} core(s), torch {torch.__version__}, JAX {jax.__version__}\n")
    print_header("µs", "Speed-up on eager", "On compile", "On jax.jit", "Of a copy")
    for name, dtype, shape in itertools.product(options.ops, options.dtypes, options.sizes):
        if name == "get_padding_offset" and dtype != options.dtypes[0]:
            continue
        args = arguments(name, *shape, dtype)
        torch.compiler.reset()
        compiled = torch.compile(IN_TORCH[name], dynamic=False)
        assert_same(name, (ops[name], compiled), args)
        functions = {"ours": ops[name], "eager": IN_TORCH[name], "compile": compiled}
        calls = {key: functools.partial(function, *args) for key, function in functions.items()}
        if call := jax_call(name, args):
            calls["jit"] = call
        is_large = shape[0] * shape[1] >= 1 << 24
        if is_large and torch.is_tensor(out := ops[name](*args)):
            source = torch.ones((args[0].nbytes + out.nbytes) // 2, dtype=torch.uint8)
            calls["into"] = functools.partial(ops[name], *args, out=out)
            calls["copy"] = functools.partial(source.clone().copy_, source)
        rounds = max(options.rounds // 3, 1) if is_large else options.rounds
        times = dict(zip(calls, microseconds(calls.values(), rounds), strict=True))
        speed_ups = [
            f"{times[peer] / times['ours']:.2f}" if peer in times else ""
            for peer in ("eager", "compile", "jit")
        ]
        of_copy = f"{times['copy'] / times['into']:.0%}" if "copy" in times else ""
        print_row(
            f"`{name}`",
            dtype,
            "{} x {}".format(*shape),
            f"{times['ours']:.1f}",
            *speed_ups,
            of_copy,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=IN_TORCH, default=list(IN_TORCH))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=size,
        default=[(1, 576), (32, 4096), (32, 4099), (512, 1024), (4096, 4096)],
    )
    parser.add_argument("--rounds", type=int, default=9, help="timings to take the best of")
    parser.add_argument("--built", help="a folder that has the ops: measure in this process")
    options = parser.parse_args()
    if options.built:
        measure(import_ops(options.built), options)
        return
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        again_on_one_core_and_all("--built", folder)


if __name__ == "__main__":
    main()
