"""How portable kernels are built and chosen. test_conformance.py checks what they compute."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from back_ends import strict_copy
from support import (
    BASELINE,
    DECLARATION,
    DOUBLED,
    KERNEL,
    REPOSITORY,
    TESTS,
    build_site,
    cli,
    contents,
    need_module,
    need_tool,
    need_toolkit,
    on_x86,
    python,
    run,
    tiny_project,
    wheel_in,
)

import opwright
from opwright.backends.portable import opcodes
from opwright.runtime import program

PORTABLE = """\
#include <opwright/portable.h>

struct Twice {
  template <class X>
  OW_FN auto operator()(X x) const {
    return 2 * x;
  }
};

template <class T>
void Double(ow::Context& ctx, ow::In<T> x, ow::Out<T> out) {
  ow::map(ctx, Twice{}, out, x);
}

OW_KERNEL(double, Double);
"""
BY_HAND = """\
#include <hip/hip_runtime.h>
#include <opwright/kernel.h>

__global__ void Twice(ow::In<double> x, ow::Out<double> out) {
  OW_CHECK(threadIdx.x < x.shape(0), "too many threads");
  OW_LOG(1, "thread ", int(threadIdx.x));
  out[threadIdx.x] = 2 * x[threadIdx.x];
}

void Double(ow::Context& ctx, ow::In<double> x, ow::Out<double> out) {
  Twice<<<1, x.size(), 0, ctx.stream()>>>(x, out);
}

OW_KERNEL(double, Double, double);
"""


def portable_project(folder, settings=f'targets = ["{BASELINE}"]', files=None):
    own = {"kernels/cpu/double.cc": None, "kernels/portable/double.cc": PORTABLE}
    return tiny_project(folder, settings, own | (files or {}))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A portable kernel, and for float64 one for the CPU and one for ROCm."""
    need_tool("hipcc")
    files = {
        "kernels/cpu/double.cc": KERNEL.replace("Double);", "Double, double);"),
        "kernels/hip/gfx90a/double.hip": BY_HAND,
        "reference.py": "def double(x):\n    return 2 * x\n",
    }
    settings = f'targets = ["{BASELINE}", "GFX90A"]\nhipcc-flags = ["-Wall", "-Wextra", "-Werror"]'
    return build_site(portable_project(tmp_path_factory.mktemp("mixed"), settings, files))


def test_the_portable_target_is_always_built_and_only_used_when_forced(mixed):
    report = json.loads(
        cli("inspect", wheel_in(mixed.parent / "dist"), "--json", "--device", "gfx90a")
    )
    assert [(one["targets"], one["images"]) for one in report["libraries"]] == [
        ([BASELINE], []),
        (["gfx90a"], ["gfx90a"]),
        (["portable"], []),
    ]
    assert report["selected"] == {"double": "gfx90a"}
    assert "-manylinux_" in wheel_in(mixed.parent / "dist").name
    code = """
        import numpy, opwright, tiny
        for dtype in ("float32", "float64"):
            report = opwright.explain(tiny.double, x := numpy.ones(1, dtype))
            print(report.target, report.source.split(":")[0], tiny.double(x))
    """
    assert python(code, mixed).splitlines() == [
        f"{BASELINE} kernels/{folder}/double.cc [2.]" for folder in ("portable", "cpu")
    ]
    assert (
        python(code, mixed, env={"OPWRIGHT_USE": "portable"})
        == "portable kernels/portable/double.cc [2.]\n" * 2
    )


@pytest.fixture(scope="module")
def hip_runtime(mixed, tmp_path_factory):
    """The environment of a machine with AMD GPUs."""
    folder = tmp_path_factory.mktemp("hip")
    listing = run("objdump", "-p", mixed / "tiny/lib-gfx90a.so")
    name, versions = (
        re.search(r"libamdhip64\S*", listing)[0],
        sorted(set(re.findall(r"hip_\S+", listing))),
    )
    (folder / "versions").write_text(f"{versions[0]} {{ global: *; }};")
    flags = [
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-Wl,-soname,{name},--version-script=versions",
    ]
    run(
        need_tool("gcc"),
        *flags,
        TESTS / "standins/libamdhip64.c",
        "-o",
        "libamdhip64.so",
        cwd=folder,
    )
    major = int(name.rpartition(".")[2])
    return {"LD_LIBRARY_PATH": folder, "STANDIN_HIP": major * 10_000_000 + 9_900_000}


def test_rocm_tensors_are_dispatched_as_cudas_are(mixed, hip_runtime):
    code = """
        import ctypes, gpu_tensors, opwright, tiny
        gpu_tensors.CUDA, gpu_tensors.ADAPTER.current_stream = 10, 77
        for tensor in (0, "float32"), (0, "float64"), (0, "float64", (2000,)), (1, "float32"):
            try:
                tiny.double(x := gpu_tensors.Tensor(*tensor))
                print(opwright.explain(tiny.double, x).source, flush=True)
            except opwright.Error as error:
                print(error)
        ctypes.CDLL("libamdhip64.so").hipGetDevice(ctypes.byref(device := ctypes.c_int()))
        print("current", device.value)
    """
    assert python(code, mixed, env=hip_runtime).splitlines() == [
        "launch on device 0, stream 77",
        "kernels/portable/double.cc:15",
        "launch on device 0, stream 77",
        "kernels/hip/gfx90a/double.hip:14",
        "kernels/hip/gfx90a/double.hip:14: double on gfx90a: "
        "HIP error 9 (hipErrorInvalidConfiguration)",
        "tiny.double has no code for rocm:1 (gfx1100).",
        "  gfx90a: runs on gfx90a only",
        "  Rebuild with: opwright build --targets gfx1100",
        "current 1",
    ]


def test_another_major_version_of_hip_is_refused_before_loading(mixed, hip_runtime, tmp_path):
    code = """
        import gpu_tensors, opwright, tiny
        gpu_tensors.CUDA = 10
        try:
            tiny.double(gpu_tensors.Tensor(0))
        except opwright.UnavailableError as error:
            print(error, "lib-gfx90a.so" in open("/proc/self/maps").read())
    """
    later = hip_runtime | {"STANDIN_HIP": 420_312_345}
    output = python(code, mixed, env=later)
    assert re.search(r"gfx90a\.so was built with HIP (\d+)\.\d+ and needs .* of HIP \1,", output)
    assert "this process has HIP 42.3. Rebuild it with ROCm 42" in output
    assert output.endswith("False\n")

    # A manifest need not have the key.
    site = shutil.copytree(mixed, tmp_path / "site")
    manifest = json.loads((site / "tiny/manifest.json").read_text())
    for library in manifest["libraries"]:
        del library["hip"]
    (site / "tiny/manifest.json").write_text(json.dumps(manifest))
    assert python(code, site, env=later) == "launch on device 0, stream 0\n"


def test_builds_of_one_target_with_two_versions_of_hip_are_not_merged(mixed, tmp_path):
    wheel = wheel_in(mixed.parent / "dist")
    with zipfile.ZipFile(tmp_path / wheel.name, "w") as other:
        for name, data in contents(wheel).items():
            if name.endswith("manifest.json"):
                # Written again as JSON, which leaves the checksum out of force.
                data = json.dumps(json.loads(data)).encode()
            other.writestr(name, re.sub(rb'"hip": "[\d.]+"', b'"hip": "42.3"', data))
    output = cli("merge", wheel, tmp_path / wheel.name, "-o", tmp_path / "merged", status=1)
    assert re.search(r"have lib-gfx90a\.so from HIP [\d.]+ and 42\.3", output)


def test_jax_and_paddle_reach_rocm_kernels(mixed, hip_runtime, xla_gpu):
    code = """
        import paddle_rocm, tiny, xla_gpu
        xla_gpu.execute("ROCM", tiny.double, [0], [0])
        tiny.double(paddle_rocm.Tensor())
        paddle_rocm.run_node(xla_gpu.key_of(tiny.double, [0], [0]))
    """
    assert python(code, mixed, env=hip_runtime | xla_gpu) == "launch on device 0, stream 77\n" * 3


def test_opwright_test_checks_the_recorded_form_too(mixed):
    output = cli("test", mixed.parent, "--frameworks", "numpy")
    assert re.search(
        rf"Op +{BASELINE} +portable +gfx90a\ndouble +passed +passed +untested\n", output
    )


def test_bench_gives_a_table_data_and_a_plot(mixed, tmp_path):
    need_module("matplotlib")
    words = ["bench", mixed.parent, "--sizes", "3 X 5,100", "--milliseconds", "1"]
    report = json.loads(cli(*words, "--dtypes", "float64,FLOAT32", "--json"))
    assert [(t["types"]["T"], t["shape"], t["bytes"], t["target"]) for t in report["timings"]] == [
        (dtype, [n], 2 * n * size, BASELINE)
        for dtype, size in (("float64", 8), ("float32", 4))
        for n in (15, 100)
    ]
    for one in report["timings"]:
        assert one["gigabytes_per_second"] == one["bytes"] / one["seconds"] / 1e9
        assert min(one["copy_seconds"], one["reference_seconds"]) > 0
    assert report["skipped"] == ["gfx90a needs a GPU, and there is none"]
    output = cli(*words, "--plot", tmp_path / "plot.SVG")
    assert re.search(rf"double +float32 +100 +{BASELINE} +[\d.]+ +[\d.]+ +\d+% +[\d.]+\n", output)
    assert "copy on cpu" in (tmp_path / "plot.SVG").read_text()
    assert "a size must be like 32x4096" in cli(*words, "--sizes", "0x3", status=2)
    assert "Did you mean 'float32'?" in cli(*words, "--dtypes", "flaot32", status=2)


@pytest.mark.parametrize(
    ("before", "after", "line", "words"),
    [
        ("return 2 * x;", "if (x > 0) return x; else return x;", 6, "ow::where(condition, a, b)"),
        ("return 2 * x;", "return std::exp(x);", 6, "call ow:: functions in place of std::"),
        ("return 2 * x;", "x *= 2; return x;", 6, "cannot change. Bind a new one"),
        ("return 2 * x;", "return x / ow::sum(x);", 6, "Use ow::rows, not ow::map"),
        ("return 2 * x;", "return x % 2;", 6, "take integers, not floats"),
        ("return 2 * x;", "return ow::results(x, x);", 12, "a value for each output"),
        ("out, x);", "x, out);", 12, "the output comes before the inputs"),
        ("out, x);", "out, x, x);", 12, "a type parameter of its own for each input"),
        ("return 2 * x;", "return ow::max(x, 0);", 6, "use ow::maximum or ow::minimum"),
        ("return 2 * x;", "return ow::sum(x, 0);", 6, "For other axes, use ow::sum_to"),
        ("return 2 * x;", "return x * x.size();", 6, "ow::length(row)"),
        ("return 2 * x;", "return x * y;", 6, "was not declared"),
        ("Twice{}", "[](auto v) { return v; }", 12, "a lambda cannot be a functor"),
        ("map(ctx, ", "map(", 12, "A step takes the context"),
        ("out, x);", "out, x.data());", 12, "must be a tensor, a number or an index"),
    ],
)
def test_misuse_is_one_line(tmp_path, before, after, line, words):
    source = PORTABLE.replace(before, after).replace(
        "\n\n", "\n#include <cmath>\n" if "std::" in after else "\n\n", 1
    )
    project = portable_project(tmp_path, files={"kernels/portable/double.cc": source})
    error = cli("build", project, "-j1", status=1).partition("\nerror: ")[2].splitlines()
    assert len(error) == 2, error
    assert error[1].startswith(f"kernels/portable/double.cc:{line}: error: ")
    assert words in error[1]


@pytest.mark.parametrize(
    ("files", "words", "env", "message"),
    [
        ({"kernels/portable/a.cu": ""}, [], {}, "Move it into kernels/cuda/"),
        ({"kernels/portable/sm_90/a.cc": ""}, [], {}, "sm_90 is not a portable target"),
        ({"kernels/rocm/a.hip": ""}, [], {}, "Did you mean 'hip'?"),
        ({}, ["--targets", "gfx90a"], {"ROCM_PATH": "/nowhere"}, "has no bin/hipcc"),
        ({}, ["--machine", "riscv64"], {}, "must be x86_64 or aarch64, got 'riscv64'"),
        pytest.param(
            {}, ["--machine", "aarch64"], {"CXX": "g++"}, "compiles for x86_64", marks=on_x86
        ),
        pytest.param(
            {},
            ["--machine", "aarch64", "--targets", "sm_90"],
            {},
            "cannot be cross-built",
            marks=on_x86,
        ),
    ],
)
def test_what_cannot_be_built_is_named(tmp_path, files, words, env, message):
    assert message in cli(
        "build", portable_project(tmp_path, files=files), *words, env=env, status=1
    )


def test_projects_share_the_objects_of_opwrights_own_sources(tmp_path, mixed):
    output = cli("build", project := portable_project(tmp_path, files={"ops.yaml": DECLARATION}))
    assert "compile kernels/portable/double.cc" in output
    assert "loops.cc" not in output
    assert "compile" not in cli("build", project)
    assert python(DOUBLED, build_site(project)) == "[2.0, 4.0]\n"


@pytest.mark.slow
def test_every_part_compiles_for_amd_gpus_without_a_warning(tmp_path):
    need_tool("hipcc")
    site = build_site(strict_copy(tmp_path), "--targets", "gfx90a")
    library = json.loads((site / "conformance/manifest.json").read_text())["libraries"][0]
    assert (library["images"], len(library["kernels"])) == (["gfx90a"], 20)


@pytest.mark.parametrize("target", ["sm_80", "gfx90a"])
def test_a_functor_on_a_gpu_can_use_named_constants_and_require(tmp_path, target):
    need_toolkit() if target == "sm_80" else need_tool("hipcc")
    text = PORTABLE.replace("struct Twice", "constexpr double kTwo = 2;\nstruct Twice").replace(
        "2 * x", "ow::where(x < kTwo, kTwo, ow::clamp(kTwo * x, -kTwo, kTwo)) + ow::exp(kTwo)"
    )
    text = text.replace(
        "    return ow::where", '    ow::require(x == x, "no NaN");\n    return ow::where'
    )
    project = portable_project(tmp_path, files={"kernels/portable/double.cc": text})
    assert f"tiny/lib-{target}.so" in cli("build", project, "--targets", target)


@pytest.mark.parametrize("target", ["sm_80", "gfx90a"])
def test_a_functor_that_a_gpu_cannot_call_is_refused(tmp_path, target):
    need_toolkit() if target == "sm_80" else need_tool("hipcc")
    files = {"kernels/portable/double.cc": PORTABLE.replace("OW_FN ", "")}
    output = cli("build", portable_project(tmp_path, files=files), "--targets", target, status=1)
    assert output.endswith("error: a functor's operator() must be marked OW_FN, for GPUs.\n")


@on_x86
def test_each_level_uses_its_own_vectors_and_conversions(back_ends):
    for target, register, wider in (
        ("x86-64", "xmm", "ymm"),
        ("x86-64-v3", "ymm", "zmm"),
        ("x86-64-v4", "zmm", "none"),
    ):
        listing = run(
            "objdump", "-d", "--no-show-raw-insn", back_ends.site / f"conformance/lib-{target}.so"
        )
        assert len(re.findall(rf"mulps.*%{register}", listing)) > 50
        assert f"%{wider}" not in listing
        assert bool(re.search(rf"vcvtph2ps.*%{register}", listing)) == (target != "x86-64")


def test_the_interpreter_reads_programs_as_the_header_lays_them_out(tmp_path):
    header = (Path(opwright.__file__).with_name("include") / "opwright/program.h").read_text()
    enums = [re.findall(r"OW_(\w+)", body) for body in re.findall(r"enum \{(.*?)\}", header, re.S)]
    names = [[name.lower().removesuffix("_e") for name in enum] for enum in enums]
    assert names[:3] == [list(opcodes.KINDS), list(opcodes.TYPES), list(opcodes.CODES)]
    check = f'_Static_assert(sizeof(OwProgram) == {program.ctypes.sizeof(program.Program)}, "");'
    (tmp_path / "a.c").write_text(f"#include <opwright/program.h>\n{check}")
    run(
        need_tool("gcc"),
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        f"-I{REPOSITORY}/src/opwright/include",
        tmp_path / "a.c",
    )


def test_a_nan_made_of_bits_stays_one_in_bfloat16(ml_dtypes):
    ops = opwright.load_inline(
        "of_bits:\n  args:\n    i: int32[n]\n  returns:\n    out: bfloat16[n]\n",
        portable="""
        #include <opwright/portable.h>
        struct Real {
          template <class I>
          OW_FN auto operator()(I i) const { return ow::bit_cast<float>(i); }
        };
        void OfBits(ow::Context& ctx, ow::In<int32_t> i, ow::Out<ow::bfloat16> out) {
          ow::map(ctx, Real{}, out, i);
        }
        OW_KERNEL(of_bits, OfBits);
        """,
    )
    # The denormal keeps a CPU that has a conversion instruction from using it.
    out = ops.of_bits(np.array([0x7FFFFFFF, 0x7F800001, -1, 1] * 16, "i4")).astype("f4")
    assert np.isnan(out).tolist() == [True, True, True, False] * 16
