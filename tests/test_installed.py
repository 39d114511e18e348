"""opwright and the example as their users get them: from wheels, in fresh environments."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    BASELINE,
    DOUBLED,
    REPOSITORY,
    TESTS,
    Environment,
    cli,
    contents,
    copy_project,
    missing,
    need_module,
    need_tool,
    need_toolkit,
    on_x86,
    python,
    run,
    tiny_project,
    unpack,
    wheel_in,
)

EXAMPLE = REPOSITORY / "examples/llm_ops"
WARNINGS = {
    "CXXFLAGS": "-Wall -Wextra -Werror",
    "NVCC_APPEND_FLAGS": "-Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror",
}


def other_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    on_path = (Path(folder, f"python{version}") for folder in os.get_exec_path())
    for candidate in (*on_path, *pyenv.glob(f"versions/{version}.*/bin/python")):
        if (
            candidate.exists()
            and subprocess.run([candidate, "-c", ""], capture_output=True).returncode == 0
        ):
            return candidate
    return missing(f"Python {version}")


@pytest.fixture(scope="module")
def installed(tmp_path_factory, opwright_wheel):
    # NumPy 1 still starts on a CPU of the first x86-64 level, and has the older C API.
    numpy = "numpy<2" if sys.version_info < (3, 13) else "numpy<2.4"
    return Environment(tmp_path_factory.mktemp("installed"), opwright_wheel, numpy)


@pytest.fixture(scope="module")
def example_wheel(tmp_path_factory, installed):
    project = copy_project(EXAMPLE, tmp_path_factory.mktemp("example"))
    home = Path(need_toolkit().include_dirs[0]).parent
    env = WARNINGS | ({} if shutil.which("nvcc") else {"CUDA_HOME": home})
    installed.run("-m", "opwright", "build", project, env=env)
    installed.pip("install", wheel_in(project / "dist"))
    return wheel_in(project / "dist")


@pytest.fixture(scope="module")
def example_site(tmp_path_factory, example_wheel):
    return unpack(example_wheel, tmp_path_factory.mktemp("example_site"))


def test_opwright_keeps_to_the_stable_python_abi(opwright_wheel):
    assert "-cp311-abi3-" in opwright_wheel.name
    run(sys.executable, "-m", "abi3audit", "--strict", opwright_wheel)


@on_x86
def test_the_example_is_one_wheel_for_seven_targets(example_wheel):
    libraries = json.loads(cli("inspect", example_wheel, "--json"))["libraries"]
    gpus = [["sm_80"], ["sm_86"], ["sm_89"], ["sm_90a"]]
    assert [one["targets"] for one in libraries] == [
        ["x86-64"],
        ["x86-64-v3"],
        ["x86-64-v4"],
        *gpus,
    ]
    assert [one["images"] for one in libraries] == [[], [], [], *gpus]
    assert {len(one["ops"]) for one in libraries} == {9}


@on_x86
def test_the_examples_kernels_use_each_levels_vectors(example_site):
    for target, register in (("x86-64", "xmm"), ("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")):
        listing = run(
            "objdump", "-dC", "--no-show-raw-insn", example_site / f"llm_ops/lib-{target}.so"
        )
        packed = [line for line in listing.splitlines() if "mulps" in line and register in line]
        wider = {"xmm": "ymm", "ymm": "zmm"}.get(register)
        assert len(packed) > 50
        assert wider is None or f"%{wider}" not in listing


def test_the_example_passes_its_own_tests(example_site, torch, ml_dtypes):
    command = [sys.executable, "-m", "pytest", "-m", "not gpu", "-p", "no:cacheprovider"]
    assert (
        "skipped"
        not in run(*command, cwd=EXAMPLE, env={"PYTHONPATH": example_site}).splitlines()[-1]
    )


def test_the_example_from_three_frameworks(example_site, torch, paddle):
    output = run(sys.executable, EXAMPLE / "demo.py", env={"PYTHONPATH": example_site}).lower()
    assert all(word in output for word in ("numpy", "torch", "paddle", "why:"))


def test_one_wheel_trains_as_each_frameworks_own_ops_do(example_site, torch, paddle, jax):
    output = run(sys.executable, EXAMPLE / "train.py", env={"PYTHONPATH": example_site})
    found = re.findall(r"^(\w+ \w+): the loss goes from (\S+) to (\S+), and matches", output, re.M)
    assert [mode for mode, _, _ in found] == [
        *("torch eager", "torch compiled", "paddle eager", "paddle static", "jax jit")
    ]
    assert all(float(last) < float(first) / 2 for _, first, last in found)


def test_opcheck_passes_for_every_op_of_the_example(example_site, torch):
    code = """
        import llm_ops, torch

        def normal(*shape, recording=False):
            return torch.randn(shape, requires_grad=recording)

        x, v, g = normal(3, 8, recording=True), normal(8, recording=True), normal(3, 8)
        calls = {
            "rms_norm": (x, v),
            "rms_norm_grad": (g, normal(8), g, 1e-6),
            "fused_add_rms_norm": (normal(3, 8), normal(3, 8), normal(8)),
            "layer_norm": (x, None, v),
            "layer_norm_grad": (g, None, [8], g, 1e-6),
            "silu_and_mul": (x,),
            "silu_and_mul_grad": (g, normal(3, 4)),
            "rotary_embedding": (torch.arange(3), normal(3, 2, 8), None, normal(5, 8)),
            "get_padding_offset": (torch.ones(2, 3, dtype=torch.int64), torch.tensor([1, 2])),
        }
        assert sorted(calls) == sorted(llm_ops.__all__)
        for name, args in calls.items():
            print(*set(torch.library.opcheck(getattr(torch.ops.llm_ops, name), args).values()))
    """
    assert python(code, example_site).count("SUCCESS\n") == 9


def test_opwright_test_passes_the_example(installed, example_wheel):
    # It finds the libraries built, and that this environment has no framework.
    output = installed.run("-m", "opwright", "test", example_wheel.parents[1], env=WARNINGS)
    assert re.search(r"^rms_norm_grad +passed .*untested$", output, re.M)
    assert "torch is not installed" in output
    assert " 0 failed" in output


@on_x86
@pytest.mark.parametrize(
    ("cpu", "target"), [("qemu64", "x86-64"), ("Nehalem", "x86-64"), ("Haswell", "x86-64-v3")]
)
def test_the_example_on_older_cpus(installed, example_wheel, cpu, target):
    output = installed.run(EXAMPLE / "demo.py", prefix=(need_tool("qemu-x86_64"), "-cpu", cpu))
    assert f"runs on {target}\n" in output


def test_the_same_wheels_on_python_3_13(tmp_path, opwright_wheel, example_wheel):
    newer = Environment(tmp_path, opwright_wheel, example_wheel, "numpy", base=other_python("3.13"))
    assert "why:" in newer.run(EXAMPLE / "demo.py")


def test_the_example_on_two_different_gpus(example_site, driver):
    code = """
        import llm_ops, opwright
        from gpu_tensors import Tensor
        for gpu in (0, 1):
            empty = Tensor(gpu, shape=(0, 1))  # nothing to launch
            report = opwright.explain(llm_ops.rms_norm, empty, Tensor(gpu))
            llm_ops.rms_norm(empty, Tensor(gpu))
            loaded = report.library in open("/proc/self/maps").read()
            print(report.target, report.source.split(":")[0], loaded)
    """
    assert python(code, example_site, env=driver("86,90")).splitlines() == [
        "sm_86 kernels/cuda/rms_norm.cu True",
        "sm_90a kernels/cuda/sm_90a/rms_norm.cu True",
    ]


def test_pip_gives_the_same_wheel_whatever_setuptools_is_there(tmp_path, installed, opwright_wheel):
    def built(label, *words):
        project = tiny_project(tmp_path / label)
        installed.pip("wheel", "--no-deps", "-w", project / "dist", *words, project)
        installed.pip("install", "--no-deps", "--no-build-isolation", "--editable", project)
        assert installed.run("-c", DOUBLED) == "[2.0, 4.0]\n"
        return contents(wheel_in(project / "dist"))

    without = built("none", "--find-links", opwright_wheel.parent)
    for label, requirement in (("old", "setuptools==79.*"), ("new", "setuptools>=80")):
        installed.pip("install", requirement)
        assert built(label, "--no-build-isolation") == without


def test_a_new_project_from_the_installed_opwright(tmp_path, installed):
    installed.run("-m", "opwright", "new", tmp_path / "fresh")
    assert (tmp_path / "fresh/.gitignore").is_file()
    assert "1 of 1" in installed.run(
        "-m", "opwright", "build", tmp_path / "fresh", "--targets", BASELINE
    )


@pytest.mark.slow
def test_from_a_git_url_with_only_nvidias_pypi_toolchain(tmp_path):
    fresh = Environment(
        tmp_path / "venv", f"opwright[cuda] @ git+file://localhost{REPOSITORY}", "numpy"
    )
    path = os.pathsep.join(
        folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)
    )
    project = copy_project(TESTS / "projects/ladder", tmp_path)
    assert "from pip" in fresh.run(
        "-m", "opwright", "build", project, env={"PATH": path, "CUDA_HOME": "", "CUDA_PATH": None}
    )
    fresh.pip("install", wheel_in(project / "dist"))
    assert fresh.run("-c", "import ladder; print(ladder.calls())") == "1\n"


@pytest.mark.slow
def test_smollm_generates_the_same_tokens(example_site):
    need_module("transformers")
    assert "identical" in run(
        sys.executable, EXAMPLE / "smollm.py", env={"PYTHONPATH": example_site}
    )
