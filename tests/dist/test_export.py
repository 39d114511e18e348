"""opwright build --export tvm-ffi, called through TVM-FFI itself."""

import json
import math
import sys

import numpy as np
import pytest
from support import (
    BASELINE,
    DECLARATION,
    TESTS,
    cli,
    copy_project,
    need_toolkit,
    python,
    run,
    tiny_project,
)

HOSTILE = 'a"b\\ */ // # ??/ \0é'
FILES = {
    "ops.yaml": f"""\
describe:
  doc: {json.dumps(HOSTILE)}
  types:
    T: [float32, float64]
  args:
    x: T[..., 2*d]
    xs: list[T[d]]
    weight: T[d] = None
    text: {json.dumps("str = " + repr(HOSTILE))}
    sizes: list[int] = [1, 2]
    scale: float = 0.5
  returns:
    out: T[..., d]
    count: int
  require:
    - scale > 0
    - sum(sizes[::-1]) % 3 == 0 or text == "any"
""",
    "kernels/cpu/double.cc": """\
#include <opwright/kernel.h>
template <class T>
void Describe(ow::Context& ctx, ow::In<T> x, ow::List<ow::In<T>> xs,
              std::optional<ow::In<T>> weight, std::string_view text, ow::List<int64_t> sizes,
              double scale, ow::Out<T> out, int64_t& count) {
  OW_CHECK(text != "fail", "on ", ctx.target());
  T* const factor = ctx.scratch<T>(1);
  *factor = T(scale) * (weight ? (*weight)[0] : 1) + (xs.empty() ? 0 : xs[0][0]);
  ctx.parallel_for(out.size(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = *factor * x[2 * i];
  });
  count = 100 * int64_t(text.size()) + sizes.size();
}
OW_KERNEL(describe, Describe);
""",
}


@pytest.fixture(scope="module")
def tvm_site(tmp_path_factory):
    """Apart from the other tests: where it is installed, importing Paddle imports torch."""
    folder = tmp_path_factory.mktemp("tvm")
    run(sys.executable, "-m", "pip", "install", "--target", folder, "apache-tvm-ffi==0.1.16")
    return folder


def through_tvm(tvm_site, project, code, **options):
    (module,) = (path for path in project.glob("dist/*-tvm-ffi/*.so") if "lib-" not in path.name)
    start = f"""
import sys; sys.modules["torch"] = sys.modules["opwright"] = None
import numpy as np, tvm_ffi
module = tvm_ffi.load_module("{module}")
"""
    return python(start + code, tvm_site, **options).splitlines()


def test_tvm_ffi_calls_the_kernels_with_their_checks(tvm_site, tmp_path):
    words = ["--export", "tvm-ffi", "--targets", f"{BASELINE},native"]
    cli(
        "build",
        tiny_project(tmp_path, files=FILES),
        *words,
        env={"CXXFLAGS": "-Wall -Wextra -Werror"},
    )
    code = """
x, out, w = np.ones((50, 6), "f"), np.zeros((50, 3), "f"), np.full(3, 4, "f")
usual = dict(x=x, xs=[], weight=None, text=None, sizes=None, scale=None, out=out)
for change in (
    {}, dict(xs=[w, w], weight=w, text="more than seven bytes", sizes=[3], scale=2),
    dict(text="any", sizes=()), dict(text="fail"),
    dict(x=x[:, :5].copy()), dict(xs=[w[:2]]), dict(out=out[:49]), dict(out=None),
    dict(weight=w.astype("d")), dict(x=np.ones((6, 50), "f").T), dict(scale=-1), dict(sizes=[1]),
    dict(scale="2"), dict(xs=[out[0]]), dict(extra=1),
):
    try:
        print(module.describe(*(usual | change).values()), np.unique(out))
    except Exception as error:
        print(type(error).__name__, error)
"""
    best = json.loads(cli("inspect", tmp_path, "--json"))["selected"]["describe"]
    expected = [
        f"{100 * len(HOSTILE.encode()) + 2} [0.5]",
        "2101 [12.]",
        "300 [0.5]",
        f"RuntimeError describe: kernels/cpu/double.cc:6: on {best}: on {best}",
        "ValueError describe: 'x', declared T[..., 2*d], does not fit",
        "ValueError describe: 'out', declared T[..., d], does not fit",
        "with the shape [49, 3]",
        "needs a tensor",
        "TypeError describe: 'weight'",
        "must be contiguous",
        "requires scale > 0",
        "requires sum(",
        "TypeError describe: 'scale'",
        "shares memory with 'xs'",
        "it takes (x, xs, weight, text, sizes, scale, out), got 8",
    ]
    for line, words in zip(through_tvm(tvm_site, tmp_path, code), expected, strict=True):
        assert words in line


STRIDED_FILES = {
    "ops.yaml": """\
spread:
  types:
    U: [float32, float64]
  args:
    x: strided float32[n]
    total: mut strided float32[n]
    dtype: dtype[U] = float64
    factors: list[float] = [0.5, 3]
  returns:
    out: U[n]
""",
    "kernels/cpu/double.cc": """\
#include <opwright/kernel.h>
template <class U>
void Spread(ow::Context&, ow::In<float> x, ow::Mut<float> total, ow::List<double> factors,
            ow::Out<U> out) {
  for (int64_t i = 0; i < out.size(); ++i) {
    total[i * total.stride(0)] += x[i * x.stride(0)];
    out[i] = U(factors[0] * factors[1]);
  }
}
OW_KERNEL(spread, Spread);
""",
}


def test_exported_calls_find_overlaps_as_eager_calls_do(tvm_site, tmp_path):
    cli("build", tiny_project(tmp_path, files=STRIDED_FILES), "--export", "tvm-ffi")
    code = """
memory = np.ones(8, "f")
broadcast = np.lib.stride_tricks.as_strided(np.ones(1, "f"), (3,), (0,))
for x, total, dtype, out in (
    (memory[0:6:2], memory[1:7:2], None, np.zeros(3, "d")),
    (memory[0:6:2], memory[1:7:2], tvm_ffi.dtype("float32"), np.zeros(3, "f")),
    (memory[0:6:2], memory[1:7:2], None, np.zeros(3, "f")),
    (memory[0:6:2], memory[2:8:2], None, np.zeros(3, "d")),
    (memory[0:6:2], broadcast, None, np.zeros(3, "d")),
):
    try:
        module.spread(x, total, dtype, None, out)
        print(total, out)
    except Exception as error:
        print(type(error).__name__, error)
"""
    expected = [
        "[2. 2. 2.] [1.5 1.5 1.5]",
        "[3. 3. 3.] [1.5 1.5 1.5]",
        "TypeError spread: 'out'",
        "is written, and shares memory with 'x'",
        "is written, and its elements share memory",
    ]
    for line, words in zip(through_tvm(tvm_site, tmp_path, code), expected, strict=True):
        assert words in line


# Each has a value of its own, so that two errors cannot cancel out.
EXPRESSIONS = [
    *("a // b", "a % b", "cdiv(a, b)", "a ** 3", "a << 2", "a >> 1", "a & b", "a | b", "abs(a)"),
    *("min(a, b)", "max(s)", "len(s)", "prod(s)", "s[-2]", "sum(s[a:])", "sum(s[:b])", "s[::b][0]"),
    "sum(drop(s, -1))",
    "prod(replace(s, [0, 1], b))",
    "sum(broadcast(s, [1, 1, 1, 1]))",
    "1 if a in s and not a / b >= 1.5 else 2",
    "3 if a < b <= 2 or a != 7 else 4",
]


def value_in_python(expression, **values):
    """The shape language is Python's, with a few more functions."""
    functions = {
        "cdiv": lambda a, b: math.ceil(a / b),
        "prod": math.prod,
        "drop": np.delete,
        "replace": lambda run, axes, new: [new if i in axes else n for i, n in enumerate(run)],
        "broadcast": np.broadcast_shapes,
    }
    return int(eval(expression, functions | values))


def test_exported_conditions_mean_what_they_do_in_python(tvm_site, tmp_path):
    declaration = {
        "args": {"which": "int", "a": "int", "b": "int", "s": "list[int]", "value": "int"},
        "effects": True,
        "require": [f"which != {i} or ({text}) == value" for i, text in enumerate(EXPRESSIONS)],
    }
    files = {
        "ops.yaml": json.dumps({"check": declaration}),
        "kernels/cpu/double.cc": "#include <opwright/kernel.h>\n"
        "void Check(ow::Context&, int64_t, int64_t, int64_t, ow::List<int64_t>, int64_t) {}\n"
        "OW_KERNEL(check, Check);\n",
    }
    project = tiny_project(tmp_path, files=files)
    cli("build", project, "--export", "tvm-ffi")
    calls = [
        (which, a, b, value_in_python(expression, a=a, b=b, s=[7, 2, 5]))
        for which, expression in enumerate(EXPRESSIONS)
        for a in (-7, -1, 0, 2, 7)
        for b in (-2, 1, 3)
    ]
    code = f"""
for which, a, b, value in {calls}:
    for guess in (value - 1, value, value + 1):
        try:
            module.check(which, a, b, [7, 2, 5], guess)
            print((which, a, b, guess))
        except ValueError as error:
            assert f"requires which != {{which}} " in str(error), error
"""
    assert through_tvm(tvm_site, project, code) == [str(call) for call in calls]


def test_what_cannot_be_exported_is_named_and_cuda_is_dispatched(tvm_site, tmp_path, driver):
    need_toolkit()
    project = copy_project(TESTS / "projects/ladder", tmp_path)
    output = cli("build", project, "--export", "tvm-ffi", "--targets", f"{BASELINE},sm_80")
    assert "where is not exported: it has a sparse tensor, or a result that its kernel" in output
    # A DLPack capsule's device is changed, so that NumPy's memory claims to be on a GPU.
    code = """
import ctypes
ctypes.CDLL("libcuda.so.1").cuInit(0)
capsule = np.ones(1, "f").__dlpack__()
pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
ctypes.c_int.from_address(tensor + 8).value = 2
try:
    module.fill(tvm_ffi.from_dlpack(capsule), None)
except RuntimeError as error:
    print(error)
"""
    assert "on sm_80: CUDA error" in through_tvm(tvm_site, project, code, env=driver("86"))[-1]
    assert (
        "no code for these dtypes on sm_75"
        in through_tvm(tvm_site, project, code, env=driver("75"))[-1]
    )


def test_lists_defaults_and_narrow_dtypes(tvm_site, tmp_path):
    project = copy_project(TESTS / "projects/serving", tmp_path)
    cli("build", project, "--targets", BASELINE, "--export", "tvm-ffi")
    code = """
x, out, wide = np.float32([1, 2]), np.empty(2, "float32"), np.empty(2)
module.mix(x, [x, x, None], None, None, out); print(out)
module.mix(x, [None, x], [True], ["plus", "minus"], out); print(out)
module.affine(x, None, None, x, "unshifted", 2.0, out); print(out)
module.convert(x, tvm_ffi.dtype("float64"), wide); print(wide)
for wrong in (
    lambda: module.convert(x, None, wide),
    lambda: module.mix(x, [], None, ["longer than a small string"], out),
):
    try: wrong()
    except Exception as error: print(error)
"""
    *results, dtype, name = through_tvm(tvm_site, project, code)
    assert results == ["[2. 4.]", "[0. 0.]", "[2. 8.]", "[1. 2.]"]
    assert "'out', declared U[n], has a dtype" in dtype
    assert "got longer than a small string" in name


SQUARE = """\
#include <opwright/portable.h>
struct Square {
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * x;
  }
};
template <class T>
void Double(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ow::map(ctx, Square{}, out, x);
}
OW_KERNEL(double, Double);
"""


def test_a_derived_gradient_is_exported(tvm_site, tmp_path):
    files = {
        "ops.yaml": DECLARATION + "  backward: auto\n",
        "kernels/cpu/double.cc": None,
        "kernels/portable/double.cc": SQUARE,
    }
    cli("build", tiny_project(tmp_path, files=files), "--export", "tvm-ffi")
    code = """
x, x_grad = np.float32([1, 2]), np.empty(2, "float32")
module.double_grad(x, np.float32([1, 10]), None, x_grad); print(x_grad.tolist())
"""
    assert through_tvm(tvm_site, tmp_path, code) == ["[2.0, 40.0]"]
