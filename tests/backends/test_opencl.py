"""plugins/opencl, on a real driver. test_conformance.py checks what its programs compute."""

import os
import re
import shutil

import pytest
from support import (
    PYPROJECT,
    REPOSITORY,
    TESTS,
    build_site,
    cli,
    need_tool,
    python,
    run,
    tiny_project,
    write,
)
from test_devices import PRELUDE

IN_USE = """
    def in_use():
        return next(one for one in opwright.devices() if one.name == "opencl:0").memory_in_use
"""
HOST = """\
#include <opwright/kernel.h>
#include <opwright_opencl.h>

OW_OPENCL_CODE(good);
OW_OPENCL_CODE(bad);

void Double(ow::Context& ctx, ow::In<float> x, ow::Out<float> out) {
  ctx.scratch<float>(100);
  if (x.size() == 1) ow::opencl::launch(ctx, ow_cl_bad, "twice", 1, 0, x, out);
  if (x.size() == 2) ow::opencl::launch(ctx, ow_cl_good, "thrice", 1, 0, x, out);
  if (x.size() == 3) ow::opencl::launch(ctx, ow_cl_good, "twice", 1, 0, x);
  ow::opencl::launch(ctx, ow_cl_good, "twice", x.size(), 0, x, out);
}

OW_KERNEL(double, Double, float);
"""
TWICE = """\
__kernel void twice(__global const float* x, long x_at, __global float* out, long out_at) {
  out[out_at + get_global_id(0)] = 2 * x[x_at + get_global_id(0)];
}
"""
EXTENSION = """\
#include <opwright_opencl.h>
#include <torch/csrc/stable/library.h>

OW_OPENCL_CODE(good);

static int64_t Twice(int64_t address, int64_t count) {
  float* const x = reinterpret_cast<float*>(address);
  ow::opencl::launch(ow::opencl::stream(0), ow_cl_good, "twice", count, 0, x, x);
  return count;
}
STABLE_TORCH_LIBRARY(vendor, m) { m.def("twice(int address, int count) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(vendor, CompositeExplicitAutograd, m) {
  m.impl("twice", TORCH_BOX(&Twice));
}
"""


@pytest.fixture(scope="module")
def sites(opencl_site, back_ends):
    return opencl_site, back_ends.site


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory, opencl_site):
    files = {
        "kernels/cpu/double.cc": None,
        "kernels/opencl/double.cc": HOST,
        "kernels/opencl/good.cl": "\ufeff" + TWICE.replace("\n", "\r\n"),
        "kernels/opencl/bad.cl": TWICE.replace("2 * x", "2 * y"),
    }
    project = tiny_project(tmp_path_factory.mktemp("by_hand"), "", files)
    return build_site(project, env={"PYTHONPATH": opencl_site})


@pytest.mark.slow
def test_the_suite_passes_with_a_gpus_groups(opencl_site, tmp_path):
    """PoCL would otherwise give each row to one work-item."""
    env = {"PYTHONPATH": opencl_site, "OPWRIGHT_OPENCL_GROUP": 8}
    output = cli("test", "--device", "opencl", cwd=tmp_path, env=env)
    assert output.endswith("26 passed, 0 failed, 0 untested (seed 0)\n")


def test_new_attributes_and_shapes_compile_nothing_and_programs_stay_on_disk(sites, tmp_path):
    code = f"""{PRELUDE}
    import conformance, pathlib
    for count, scale in ((3, 1.5), (70, -2.0), (9, 0.0)):
        x = on("opencl", *[2] * count, dtype="f8")
        out, _ = conformance.mixed(x, on("opencl", *[1] * count), scale)
        assert out.numpy().tolist() == [2 * scale + 1] * count
    print([path.stat().st_mtime_ns for path in pathlib.Path("{tmp_path}/opencl").iterdir()])
    """
    first = python(code, *sites, env=(env := {"OPWRIGHT_CACHE": tmp_path}))
    assert re.fullmatch(r"\[\d+\]\n", first)
    assert python(code, *sites, env=env) == first
    (program,) = (tmp_path / "opencl").iterdir()
    program.write_bytes(whole := program.read_bytes()[:-100])
    python(code, *sites, env=env)
    assert len(program.read_bytes()) > len(whole)


def test_arguments_stay_within_what_the_device_takes(sites, tmp_path):
    gcc = (need_tool("gcc"), "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror")
    # The stand-in takes the real loader's name, so it is linked to that under another.
    run(*gcc, "-x", "c", os.devnull, "-o", "libreal.so", cwd=tmp_path)
    source = TESTS / "standins/libopencl.c"
    run(*gcc, source, "-Wl,--no-as-needed", "-L.", "-lreal", "-o", "libOpenCL.so.1", cwd=tmp_path)
    shutil.copy(run("gcc", "-print-file-name=libOpenCL.so.1").strip(), tmp_path / "libreal.so")
    code = f"""{PRELUDE}
    import conformance
    for rank in (1, 6):
        a = 4 + np.arange(2.0**rank).reshape([2] * rank)
        b = a.astype("f4")
        every_other = (slice(None, None, -1), slice(None)) * 3  # so that no axes merge
        view = every_other[:rank]
        there = opwright.to_device(a, "opencl")[view], opwright.to_device(b, "opencl")
        results = [conformance.mixed(*there, scale)[0] for scale in (2.0, 3.0, 4.0)]
        for scale, result in zip((2.0, 3.0, 4.0), results):
            print((result.numpy() == a[view] * scale + b).all())
    """
    # The arguments fit in this at rank 1, and not at rank 6.
    env = {"LD_LIBRARY_PATH": tmp_path, "STANDIN_PARAMETER_SIZE": 512}
    assert python(code, *sites, env=env) == "True\n" * 6


def test_an_exhausted_device_is_an_error_that_leaks_nothing(sites):
    code = f"""{PRELUDE}{IN_USE}
    import conformance
    from opwright.frameworks.numpy.device_array import empty
    seed, held = on("opencl", 1, dtype="i8")[0], []
    before, total = in_use(), opwright.devices()[-1].memory
    show(lambda: conformance.places([total], 0, seed))
    def fill():
        while True:
            held.append(empty(seed._fields()[0], [total // 50], "uint8"))
    show(fill)
    held.pop(), held.pop()
    show(lambda: conformance.places([total // 200], 0, seed))
    held.clear()
    print(in_use() - before, conformance.places([2], 0, seed)[0].numpy())
    """
    *errors, last = python(code, *sites).splitlines()
    assert [bool(re.match("DeviceMemoryError .*do not fit", line)) for line in errors] == [True] * 3
    assert last == "0 [0 1]"


def test_freed_memory_serves_the_next_array(opencl_site):
    code = f"{PRELUDE}\n    print(on('opencl', *range(100)).address == on('opencl', 1).address)"
    assert python(code, opencl_site) == "True\n"


def test_mistakes_in_a_kernel_are_errors_that_leak_nothing(opencl_site, by_hand):
    code = f"""{PRELUDE}{IN_USE}
    import tiny
    x = on("opencl", 1, 2, 3, 4, 5)
    before = in_use()
    for count in (1, 2, 3):
        show(lambda: tiny.double(x[:count]))
    print(tiny.double(x[1:]).numpy(), in_use() - before)
    """
    output = python(code, opencl_site, by_hand)
    assert re.search(r"KernelError .*bad.cl does not build for .* The compiler says:\n", output)
    assert re.search(r"kernels/opencl/bad.cl:2:\d+: .*undeclared identifier 'y'", output)
    assert "there is no kernel of that name" in output
    assert "it has 4 parameters, and the launch gives 2" in output
    assert output.endswith("[ 4.  6.  8. 10.] 0\n")


def test_the_second_compiler_finds_mistakes_in_the_build(opencl_site, by_hand):
    need_tool("clang-15")
    words, env = ("build", by_hand.parent, "--targets", "opencl-spir"), {"PYTHONPATH": opencl_site}
    assert "bad.cl:2:40: error: use of undeclared identifier" in cli(*words, env=env, status=1)
    assert "'nothing' was not found" in cli(*words, env=env | {"OPENCL_CLANG": "nothing"}, status=1)


def test_an_extension_takes_the_plugins_compiler(opencl_site, torch, tmp_path):
    need_tool("clang-15")
    table = '[tool.opwright.extensions."pkg.ext"]\nframework = "torch"\nsources = ["csrc/*"]\n'
    files = {
        "pyproject.toml": f'{PYPROJECT}targets = ["opencl-spir"]\n{table}',
        "csrc/op.cpp": EXTENSION,
        "csrc/good.cl": TWICE,
    }
    site = build_site(write(tmp_path, files), env={"PYTHONPATH": opencl_site})
    code = f"""{PRELUDE}
    import pkg.ext, torch
    torch.ops.vendor.twice((x := on("opencl", 1, 2)).address, 2)
    print(x.numpy(), opwright.explain(pkg.ext.twice).target)
    """
    assert python(code, opencl_site, site) == "[2. 4.] opencl-spir\n"


def test_a_missing_driver_says_what_to_install(opencl_site, tmp_path):
    code = f"{PRELUDE}\n    print(opwright.devices()[-1]); show(lambda: on('opencl', 1))"
    output = python(code, opencl_site, env={"OCL_ICD_VENDORS": tmp_path})
    assert output.count("apt install pocl-opencl-icd") == 2


def test_arrays_may_outlive_the_plugin_and_a_fork_is_refused(sites):
    code = f"""{PRELUDE}
    import atexit, conformance, os, sys, threading
    atexit.register(lambda: show(x.numpy))
    x = on("opencl", *range(100_000))
    if (child := os.fork()) == 0:
        show(x.numpy), sys.stdout.flush(), os._exit(0)
    os.waitpid(child, 0)
    sys.cycle = cycle = [conformance.cumsum(x, 0) for _ in range(50)]
    cycle.append(cycle)
    threading.Thread(target=lambda y: threading.Event().wait(), args=[x], daemon=True).start()
    """
    forked, late = python(code, *sites).splitlines()
    assert "Use the 'spawn' start method" in forked
    assert "cannot be used while Python exits" in late


def test_threads_share_a_device(sites):
    code = f"""{PRELUDE}
    import concurrent.futures, conformance
    def work(n):
        return conformance.cumsum(on("opencl", *[n] * 100), 0).numpy()[-1] == 100 * n
    print(all(concurrent.futures.ThreadPoolExecutor(4).map(work, range(400))))
    """
    assert python(code, *sites) == "True\n"


def test_bench_times_a_plugins_target(opencl_site, by_hand):
    words = ("bench", by_hand.parent, "--sizes", "4096", "--milliseconds", "1")
    assert re.search(
        r"double +float32 +4096 +opencl +\d", cli(*words, env={"PYTHONPATH": opencl_site})
    )


def test_an_arrays_truth_is_its_value(opencl_site):
    code = """
        import numpy, opwright
        x = opwright.to_device(numpy.array([0.0, 2.0]), "opencl")
        print(len(x), bool(x[0]), bool(x[1]))
    """
    assert python(code, opencl_site) == "2 False True\n"


def test_the_plugin_itself_refuses_what_it_cannot_read(opencl_site, tmp_path):
    """As it must under an opwright that is newer than it."""
    source = """
        #include <opwright/device.h>
        #include <stdio.h>
        static void Compile(OwProgram program) {
          void* compiled;
          const OwPlugin* plugin = opwright_plugin();
          puts(plugin->compile(0, &program, &compiled) == OW_OK ? "compiled" : plugin->error());
        }
        int main(void) {
          Compile((OwProgram){1, sizeof(OwProgram) + 8, OW_SMALLEST});
          Compile((OwProgram){1, sizeof(OwProgram), OW_SCATTER + 1});
          Compile((OwProgram){1, offsetof(OwProgram, constants), OW_MAP});
          Compile((OwProgram){1, sizeof(OwProgram), .operand_count = 1, .operands[0].dtype = {99}});
        }
    """
    write(tmp_path, {"main.c": source})
    (library,) = opencl_site.rglob("*.so")
    shutil.copy(library, tmp_path / "libopwright-opencl.so")
    flags = [f"-I{REPOSITORY}/src/opwright/include", "-L.", "-lopwright-opencl"]
    run(need_tool("gcc"), "main.c", *flags, "-o", "main", cwd=tmp_path)
    assert run(tmp_path / "main", env={"LD_LIBRARY_PATH": tmp_path}).splitlines() == [
        "compiled",
        "its program is of an unknown kind. Upgrade opwright-opencl.",
        "its program is smaller than any version's. Upgrade opwright-opencl.",
        "its program has an unknown dtype. Upgrade opwright-opencl.",
    ]
