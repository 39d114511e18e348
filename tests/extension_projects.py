"""Small extension projects."""

from support import BASELINE, PYPROJECT, write

TABLE = '\n[tool.opwright.extensions."pkg.ext"]\nframework = "torch"\nsources = ["csrc/**/*"]\n'
WHEN = '\n[[tool.opwright.extensions."pkg.ext".when]]\n'


def torch_op(name, body="return 1;", macro="STABLE_TORCH_LIBRARY_FRAGMENT"):
    return f"""\
#include <torch/csrc/stable/library.h>
static int64_t Run_{name}(int64_t) {{ {body} }}
{macro}(space, m) {{ m.def("{name}(int x) -> int"); }}
STABLE_TORCH_LIBRARY_IMPL(space, CompositeExplicitAutograd, m) {{
  m.impl("{name}", TORCH_BOX(&Run_{name}));
}}
"""


def paddle_op(name):
    return f"""\
#include "paddle/phi/api/ext/op_meta_info.h"
static std::vector<paddle::Tensor> Same(const paddle::Tensor& x) {{ return {{x}}; }}
PD_BUILD_OP({name}).Inputs({{"X"}}).Outputs({{"Out"}}).SetKernelFn(PD_KERNEL(Same));
"""


def project_with(folder, tables=TABLE, files=None, targets=f'"{BASELINE}"'):
    usual = {
        "pyproject.toml": f"{PYPROJECT}targets = [{targets}]\n{tables}",
        "csrc/one.cpp": torch_op("one"),
    }
    return write(folder, usual | (files or {}))
