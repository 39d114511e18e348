"""Time each function of portable.h beside torch's, and rows of odd lengths on each CPU level.

Prints Markdown. It uses one core, and tensors that fit its caches.
"""

import functools
import itertools
import os

import torch
from kernels import microseconds
from workloads import PROJECTS, arguments, print_header, print_row

import opwright

UNARY = [
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "erf", "sigmoid", "sin", "cos"),
    *("sqrt", "rsqrt"),
]
NAMES = [*UNARY, "pow"]
TARGETS = "x86-64,x86-64-v3,native,aarch64"
ELEMENTS = 1 << 14
DECLARATION = """\
{name}:
  types:
    T: [float32, float64]
  args:
    x: T[n]
    y: T[n]
  returns:
    out: T[n]
"""
KERNEL = """\
struct Of_{name} {{
  template <class X>
  OW_FN auto operator()({parameters}) const {{ return ow::{name}({inputs}); }}
}};
template <class T>
void Run_{name}(ow::Context& ctx, ow::In<T> x, [[maybe_unused]] ow::In<T> y, ow::Out<T> out) {{
  ow::map(ctx, Of_{name}{{}}, out, {inputs});
}}
OW_KERNEL({name}, Run_{name});
"""


def load_functions():
    kernels = [KERNEL.format(name=name, parameters="X x", inputs="x") for name in UNARY]
    kernels.append(KERNEL.format(name="pow", parameters="X x, X y", inputs="x, y"))
    return opwright.load_inline(
        "".join(DECLARATION.format(name=name) for name in NAMES),
        portable="".join(["#include <opwright/portable.h>\n", *kernels]),
    )


def time_functions():
    ops = load_functions()
    print(f"\nThe speed-up on torch, at {opwright.explain(ops.exp).target}\n")
    print_header(*(f"`{name}`" for name in NAMES), first=["dtype"])
    for dtype in (torch.float32, torch.float64):
        x, y, out = torch.rand(3, ELEMENTS, dtype=dtype) * 4 + 0.01
        cells = []
        for name in NAMES:
            inputs = (x, y) if name == "pow" else (x,)
            ours = functools.partial(getattr(ops, name), x, y, out=out)
            theirs = functools.partial(getattr(torch, name), *inputs, out=out)
            torch.testing.assert_close(ours().clone(), theirs())
            our_time, their_time = microseconds([ours, theirs], 9)
            cells.append(f"{their_time / our_time:.2f}")
        print_row(str(dtype).removeprefix("torch."), *cells)


def time_odd_rows():
    ops = opwright.load(PROJECTS["llm_ops"], targets=TARGETS)
    targets = opwright.explain(ops.rms_norm).usable[::-1]
    print("\nThe time for each element of 32 x 4099, over that of 32 x 4096\n")
    print_header(*targets, first=["Op", "dtype"])
    for name, dtype in itertools.product(
        ["rms_norm", "layer_norm", "softmax"], ["float32", "bfloat16"]
    ):
        calls = [
            functools.partial(getattr(ops, name), *arguments(name, 32, length, dtype))
            for length in (4099, 4096)
        ]
        cells = []
        for target in targets:
            with opwright.use(target):
                odd, even = microseconds(calls, 9)
            cells.append(f"{odd / 4099 / (even / 4096):.2f}")
        print_row(f"`{name}`", dtype, *cells)


if __name__ == "__main__":
    opwright.load(PROJECTS["llm_ops"], targets=TARGETS)  # on every core
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    time_functions()
    time_odd_rows()
