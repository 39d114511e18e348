"""Calling ops from NumPy: every kind of argument and result, and every way to get them wrong."""

import gc
import inspect
import pickle
import sys

import numpy as np
import pytest
from support import (
    REPOSITORY,
    build_site,
    floats,
    need_tool,
    python,
    refused,
    run,
    tiny_project,
    write,
    zoo_dtypes,
)

import opwright
from opwright import ArgumentError, KernelError, _native
from opwright.schema.dtypes import DTYPES, INEXACT

INCLUDE_FLAG = f"-I{REPOSITORY}/src/opwright/include"


@pytest.mark.parametrize("dtype", zoo_dtypes())
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (5,), (1,) * 12])
def test_every_dtype_and_edge_shape(zoo, ml_dtypes, dtype, shape):
    x = (floats(*shape) + 1).astype(dtype)
    for _ in range(2):  # an ml_dtypes array takes the fast path the second time
        out = zoo.twice(x)
        assert (type(out), out.dtype, out.shape) == (np.ndarray, x.dtype, shape)
        np.testing.assert_array_equal(out, x + x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_convert_as_numpy_does(zoo, ml_dtypes, dtype):
    size = np.dtype(dtype).itemsize
    every = np.arange(256**size, dtype=f"u{size}").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        np.testing.assert_array_equal(zoo.cast(every, "float32"), wide)
        ordered = np.sort(wide[np.isfinite(wide)]).astype("float64")
        ordered = np.append(ordered, 2 * ordered[-1] - ordered[-2])
        ties = ((ordered[1:] + ordered[:-1]) / 2).astype("float32")
        noise = np.random.default_rng(0).integers(0, 2**32, 200_000, "uint32").view("float32")
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), noise])
        got = zoo.cast(x, dtype).astype("float32")
        if dtype == "float8_e4m3fn":  # ml_dtypes makes NaN of what is too large
            x = x.clip(-448, 448)
        want = x.astype(dtype).astype("float32")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_convert_as_torch_does(zoo, torch, dtype):
    if torch.tensor(465.0).to(torch.float8_e4m3fn).float().isnan():
        pytest.skip("this torch is too old to saturate")
    x = (torch.arange(1 << 16, dtype=torch.int32) << 16 | 0x8000).view(torch.float32)
    x = torch.cat([x, torch.tensor([464.0, 465, torch.inf, -torch.inf])])
    want = x.to(getattr(torch, dtype)).float()
    torch.testing.assert_close(zoo.cast(x, dtype).float(), want, rtol=0, atol=0, equal_nan=True)


def test_more_than_two_to_the_31_elements(zoo):
    x = np.zeros(2**31 + 5, "int8")
    x[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 3, 4
    out = zoo.twice(x)
    assert out[[0, 2**31 - 1, 2**31, -1]].tolist() == [2, 4, 6, 8]
    assert np.count_nonzero(out) == 4


def test_attributes_and_number_results(zoo):
    def said(*args, **kwargs):
        return zoo.describe(*args, **kwargs)[0].tobytes().decode()

    assert said(3) == "3 -inf 1 né a1 w0.5 w2"
    assert said(-(2**63), 2, False, "a\0b", (4, -5), [], 7) == f"{-(2**63)} 2 0 a\0b a4 a-5 limit7"
    given = {
        "ratio": np.float32(0.5),
        "flag": np.False_,
        "axes": np.array([2]),
        "weights": range(2),
    }
    assert said(np.int8(1), **given) == "1 0.5 0 né a2 w0 w1"
    assert [repr(value) for value in zoo.describe(3)[1:] + zoo.describe(4)[1:]] == [
        "1.5",
        "True",
        "2.0",
        "False",
    ]


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("count", 1.0, "an int"),
        ("count", True, "an int"),
        ("count", 2**63, "64 bits"),
        ("count", None, "got None"),
        ("count", np.ones(1, int), "an int"),
        ("ratio", "1", "a float"),
        ("ratio", 10**400, "a float"),
        ("ratio", 1j, "a float"),
        ("flag", 1, "True or False"),
        ("mode", b"x", "a str"),
        ("mode", "\ud800", "UTF-8"),
        ("axes", 1, "a list of ints"),
        ("axes", [1.5], "a list of ints"),
        ("axes", "12", "a list of ints"),
        ("weights", [None], "a list of floats"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_wrong_attribute(zoo, name, value, wanted):
    refused(
        lambda: zoo.describe(**{"count": 1, name: value}), f"describe: '{name}' must be", wanted
    )


def test_wrong_way_to_pass_arguments(zoo):
    x = floats(2)
    refused(lambda: zoo.axpy(x), "'x' is missing", "axpy(y, x, alpha=1.0)")
    refused(lambda: zoo.twice(x, x), "takes 1 positional", "got 2")
    refused(lambda: zoo.twice(x, X=x), "'X' was given twice")
    refused(lambda: zoo.axpy(x, x, alpah=2), "no argument 'alpah'", "Did you mean 'alpha'?")
    refused(lambda: zoo.twice([1.0]), "'x' must be a tensor (T[...])", "got list")
    refused(lambda: zoo.concat(x), "'xs' must be a list of tensors")
    assert issubclass(ArgumentError, TypeError)
    assert issubclass(ArgumentError, ValueError)


def test_aliases_and_keywords_built_at_run_time(zoo):
    assert zoo.twice(X=floats(2)).tolist() == [0, 2]
    y = floats(2)
    assert zoo.axpy(y, floats(2), **{"".join(["al", "pha"]): 3}) is None
    assert y.tolist() == [0, 4]


def test_wrong_dtype_or_shape_names_all_three_things(zoo):
    x = floats(2, 3)
    refused(
        lambda: zoo.add_bias(x, floats(4)),
        "add_bias: 'bias' must be float32[d] with d = 3 (from 'x'), got float32[4]",
    )
    refused(lambda: zoo.add_bias(floats(2)), "'x' must be float32[n, d], got float32[2]")
    refused(lambda: zoo.add_bias(x.astype(int)), "'x' must be float32 or bfloat16, got int64")
    refused(
        lambda: zoo.add_bias(x, np.ones(3)),
        "'bias' must be float32 to go with float32 'x', got float64",
    )
    refused(lambda: zoo.add_bias(x.astype(object)), "got object")
    refused(lambda: zoo.add_bias(np.array([["a"]])), "got <U1")
    refused(lambda: zoo.cast(x, "float32"), "'x' must be", "got float32")
    refused(lambda: zoo.cast(x, "real"), "'dtype' must be a dtype")
    refused(
        lambda: zoo.concat([x, floats(1, 2)]),
        "'xs[1]' must be float32[_, d] with d = 3 (from 'xs[0]')",
    )
    refused(lambda: zoo.twice(floats(*[1] * 13)), "13 dimensions", "limit is 12")
    refused(
        lambda: zoo.split(floats(3), [1, 1]),
        "requires sum(sections) == n",
        "sections = [1, 1], n = 3",
    )
    refused(lambda: zoo.iota(-1), "negative size with n = -1")
    refused(lambda: zoo.iota(2**62), "too large")


def test_optional_arguments_and_results(zoo, ml_dtypes):
    x = floats(2, 2).astype("bfloat16")
    out, sums = zoo.add_bias(x)
    assert (out.tolist(), sums) == (x.tolist(), None)
    out, sums = zoo.add_bias(x, x[1], True)
    assert (out.tolist(), sums.tolist(), sums.dtype) == ([[2, 4], [4, 6]], [6, 10], np.float32)


def test_lists_and_inferred_shapes(zoo):
    parts = [floats(rows, 2) for rows in range(200)]
    np.testing.assert_array_equal(zoo.concat(parts), np.concatenate(parts))
    assert [part.tolist() for part in zoo.split(floats(3), [2, 0, 1])] == [[0, 1], [], [2]]
    assert zoo.split(floats(0), []) == []
    zoo.clear_all(parts)
    assert not any(part.any() for part in parts)
    refused(lambda: zoo.concat([]), "requires len(xs) > 0")
    refused(lambda: zoo.split(floats(1), [2, -1]), "zoo.shapes:split must return", "none negative")


def test_sizes_that_depend_on_data(zoo):
    x = np.array([[0, 0], [1, 2], [0, 3]], "float32")
    rows, indices = zoo.nonzero(x)
    assert (rows.tolist(), indices.tolist()) == ([[1, 2], [0, 3]], [1, 2])
    assert zoo.nonzero(x[:1])[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("twice", "already"),
        ("negative", "do not fit"),
        ("width", "do not fit"),
        ("never", "without allocating 'indices'"),
        ("unequal", "another value"),
    ],
)
def test_a_kernel_that_allocates_wrongly(zoo, mistake, words):
    with pytest.raises(KernelError, match=words):
        zoo.nonzero(floats(2, 2), mistake)


def test_an_op_without_tensors(zoo):
    assert zoo.iota(3).tolist() == [0, 1, 2]
    for dtype in ("float32", np.float32, np.dtype("float32")):
        assert zoo.iota(2, dtype, device="cpu").dtype == np.float32
    refused(lambda: zoo.iota(1, device="tpu"), "'device' must be")
    refused(lambda: zoo.twice(floats(1), device="cpu"), "no argument 'device'")


def test_destinations(zoo):
    x, out, sums = floats(2, 2), floats(2, 2), floats(2)
    assert zoo.twice(x, out=out) is out
    assert zoo.twice(x, out=(out,)) is out
    assert out.tolist() == [[0, 2], [4, 6]]
    assert zoo.add_bias(x, None, True, out=(None, sums))[1] is sums
    assert sums.tolist() == [1, 5]
    assert zoo.shadowed(floats(2), out_=sums) is sums
    assert zoo.split(floats(2), [2], out=[sums])[0] is sums


def test_a_wrong_destination_is_refused_before_anything_is_written(zoo):
    x, out = floats(2, 2), np.full((2, 2), 7, "float32")
    refused(lambda: zoo.twice(x, out=floats(4)), "'out' must be float32[2, 2], got float32[4]")
    refused(lambda: zoo.twice(x, out=np.ones((2, 2))), "got float64[2, 2]")
    refused(lambda: zoo.twice(x, out=out.T), "contiguous")
    refused(lambda: zoo.twice(out, out=out), "shares memory with 'x'")
    refused(lambda: zoo.add_bias(x, out=out), "a tuple with an entry for each of the 2")
    refused(lambda: zoo.add_bias(x, out=(out, floats(2))), "no such result")
    refused(lambda: zoo.add_bias(x, None, True, out=(out, out[0])), "shares memory")
    refused(lambda: zoo.split(floats(2), [1, 1], out=[out[0]]), "must hold 2 tensor(s), got 1")
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (
            "check",
            r"kernels/cpu/runtime.cc:\d+: fail on \S+: got 3 2.5 1 parts \(failed check: "
            r'how != "check"\)',
        ),
        ("bare", 'failed check: how != "bare"$'),
        ("define", r'a, "b" \$HOME `c`'),
        ("long", "\ufffd{1000,}\\.\\.\\.$"),
        ("standard", "uncaught C\\+\\+ exception: past the end"),
        ("integer", "not a std::exception"),
        ("thread", "last piece"),
    ],
)
def test_no_exception_crosses_the_abi(zoo, how, message):
    with pytest.raises(KernelError, match=message):
        zoo.fail(how)
    assert zoo.fail("") is None


def test_scratch_that_cannot_be_had(zoo):
    with pytest.raises(MemoryError, match="scratch"):
        zoo.fail("scratch")


def test_files_and_folders_may_reuse_cxx_names(zoo):
    assert (zoo.first_name(), zoo.second_name(), zoo.third_name()) == (101, 102, 203)


def test_an_op_looks_like_a_python_function(zoo):
    assert sorted(zoo.__all__) == [name for name in dir(zoo) if not name.startswith("__")]
    assert str(inspect.signature(zoo.add_bias)) == "(x, bias=None, with_sums=False, *, out=None)"
    assert inspect.signature(zoo.describe).parameters["mode"].default == "né"
    assert zoo.twice.__doc__.startswith('Add a tensor to itself. Odd text stays text: """ \\n é')
    assert (zoo.twice.__name__, zoo.twice.__module__) == ("twice", "zoo.ops")
    assert pickle.loads(pickle.dumps(zoo.twice)) is zoo.twice


def test_calls_keep_no_references_or_memory(zoo):
    x, y, sections, mode = floats(4, 2), floats(4, 2), [1, 7], "".join(["a", "b"])

    def calls():
        zoo.twice(x, out=y)
        zoo.twice(x.T)
        zoo.nonzero(x)
        zoo.split(x.ravel(), sections)
        zoo.describe(2**40, mode=mode, axes=sections)
        for wrong in (
            lambda: zoo.add_bias(x, y),
            lambda: zoo.nonzero(x, "twice"),
            lambda: zoo.twice(x, out=x),
        ):
            with pytest.raises(opwright.Error):
                wrong()

    def counts():
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of recent attribute lookups
        return [
            sys.getrefcount(one) for one in (x, y, sections, mode, x.dtype)
        ], sys.getallocatedblocks()

    for _ in range(200):
        calls()
    references, blocks = counts()
    for _ in range(1000):
        calls()
    assert counts()[0] == references
    assert counts()[1] - blocks < 100


def test_kernel_logs_follow_opwright_log(zoo_site):
    code = "import numpy, zoo.ops; zoo.ops.vector_copy(numpy.ones(4, 'f'))"
    assert python(code, zoo_site) == ""
    choices = python(code, zoo_site, env={"OPWRIGHT_LOG": 1})
    assert "zoo.ops.vector_copy() runs on" in choices
    assert "copied" not in choices
    assert "copied 4 values" in python(code, zoo_site, env={"OPWRIGHT_LOG": 2})


def test_the_header_and_python_have_the_same_dtypes(tmp_path):
    source = """
        #include <opwright/dtypes.h>
        #include <stdio.h>
        using namespace opwright;
        int main() {
          for (int i = 0; i < kDTypeCount; ++i) {
            const DType dtype = DType(i);
            printf("%s %d %s %d\\n", kDTypes[dtype].name, int(ItemSize(dtype)),
                   kDTypes[ComputeType(dtype)].name, IsInexact(dtype));
          }
        }
    """
    write(tmp_path, {"table.cc": source})
    run(need_tool("g++"), "-std=c++17", INCLUDE_FLAG, "table.cc", "-o", "table", cwd=tmp_path)
    assert run(tmp_path / "table").splitlines() == [
        f"{name} {dtype.bytes} {dtype.compute} {int(name in INEXACT)}"
        for name, dtype in DTYPES.items()
    ]


LIBRARY = """
#include <opwright/abi.h>

static const struct {
  OwKernel known;
  char added_later[64];
} records[] = {{{1, RECORD_SIZE, .op = "first"}}, {{1, RECORD_SIZE, .op = "second"}}};

static const OwLibrary table = {1, TABLE_SIZE, &records[0].known, (const OwKernel*)(records + 2)};

const OwLibrary* opwright_library(void) { return &table; }
"""


def open_library_with(folder, *, record_size="sizeof(records[0])", table_size="sizeof(OwLibrary)"):
    write(folder, {"library.c": LIBRARY})
    flags = ["-shared", "-fPIC", f"-DRECORD_SIZE={record_size}", f"-DTABLE_SIZE={table_size}"]
    run(need_tool("gcc"), *flags, INCLUDE_FLAG, "library.c", "-o", "library.so", cwd=folder)
    return _native.open_library(bytes(folder / "library.so"))


def test_kernel_records_may_grow(tmp_path):
    _, kernels = open_library_with(tmp_path, record_size=1024 + 64)
    assert [op for _, op, _ in kernels] == [b"first", b"second"]


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"table_size": 24}, "its table is smaller"),
        ({"record_size": 0}, "impossible size"),
        ({"record_size": 4096}, "impossible size"),
    ],
)
def test_a_library_is_not_read_past_its_sizes(tmp_path, sizes, words):
    with pytest.raises(OSError, match=words):
        open_library_with(tmp_path, **sizes)


def test_a_program_that_cannot_be_read_is_refused(tmp_path):
    kernel = """
        #include <opwright/kernel.h>
        #include <opwright/program.h>
        void Submit(ow::Context& ctx, int64_t version, int64_t missing_bytes, int64_t kind) {
          OwProgram program{};
          program.version = version;
          program.size = sizeof program - missing_bytes;
          program.kind = kind;
          program.ndim = 1;
          ctx.call()->host->launch(ctx.call(), &program);
        }
        OW_KERNEL(submit, Submit);
    """
    declaration = "submit: {args: {version: int, missing_bytes: int, kind: int}, effects: true}"
    files = {"ops.yaml": declaration, "kernels/cpu/double.cc": kernel}
    code = """
        import opwright, tiny
        for program in [(1, 0, 0), (3, 0, 0), (1, 4, 0), (1, 0, 11), (1, 0, -1)]:
            try:
                print(tiny.submit(*program))
            except opwright.KernelError as error:
                print(str(error).splitlines()[0].partition("its program is ")[2])
    """
    assert python(code, build_site(tiny_project(tmp_path, files=files))).splitlines() == [
        "None",
        "of a later version. Upgrade opwright.",
        "smaller than any version's. Upgrade opwright.",
        "of an unknown kind. Upgrade opwright.",
        "of an unknown kind. Upgrade opwright.",
    ]
