"""Derived gradients of drawn ops, against torch's autograd in float64."""

import pytest
import torch
from against_torch import assert_same_derivatives
from drawn import DECLARATION, DrawnOp
from support import BASELINE, PYPROJECT, write

import opwright


@pytest.mark.parametrize(
    "seeds",
    [
        range(16),
        *(pytest.param(range(s, s + 60), marks=pytest.mark.slow) for s in range(16, 256, 60)),
    ],
    ids=str,
)
def test_drawn_ops(tmp_path, seeds):
    drawn = [DrawnOp(seed) for seed in seeds]
    files = {
        "pyproject.toml": PYPROJECT + f'module = "drawn_from_{seeds[0]}"\n',
        "ops.yaml": "".join(DECLARATION.format(name=op.name) for op in drawn),
    }
    for half in range(2):
        kernels = "".join(op.kernel() for op in drawn[half::2])
        files[f"kernels/portable/half{half}.cc"] = f"#include <opwright/portable.h>\n{kernels}"
    # The baseline fuses no product with a sum, so a tie in torch is a tie here.
    ops = opwright.load(write(tmp_path, files), targets=BASELINE)
    failures = []
    for seed, op in zip(seeds, drawn, strict=True):
        torch.manual_seed(seed)
        n = (3, 4, 9, 35)[seed % 4]
        shapes = (n, n), (n, n), (1, n), (n, 1)
        args = [*(torch.randn(shape, dtype=torch.float64) for shape in shapes)]
        args.append(torch.randint(n, (n, n)))
        try:
            # torch multiplies the zero tangent of `round` by an infinite slope, and we drop it.
            assert_same_derivatives(
                getattr(ops, op.name), op.twin(), args, tolerance=1e-7, skips_nan=seed == 139
            )
        except (AssertionError, opwright.Error) as error:
            failures.append(f"{op.kernel()}\n{error}")
    assert not failures, "\n".join(failures)
