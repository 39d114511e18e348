"""Derived gradients on the other kinds of target, as `opwright test` checks them."""

import re

import pytest
from support import TESTS, cli, contents, copy_project, need_tool, need_toolkit, on_x86, wheel_in

QUICKLY = "--frameworks", "numpy", "--budget", "0.5"
# Together they have every kind of step, compiled and not.
SOME = [
    *("peaks_grad", "lookup_grad", "bins_grad_grad", "best_grad", "running_grad", "rotate_grad"),
    *("chosen_jvp", "add_norm_grad_grad", "overwrite_grad", "beside_peak_jvp"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_project(TESTS / "projects/derived", tmp_path_factory.mktemp("derived"))


def assert_all_pass(output, at_least):
    passed, untested = re.search(r"(\d+) passed, 0 failed, (\d+) untested", output).groups()
    assert (int(passed) >= at_least, untested) == (True, "0"), output


EXTENTS = [
    pytest.param(["--op", ",".join(SOME)], len(SOME), id="some"),
    pytest.param([], 63, id="all", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("words", "count"), EXTENTS)
def test_an_emulated_gpu(project, words, count):
    need_toolkit()
    words = ["--targets", "sm_80", "--emulate", "sm_80", *words]
    assert_all_pass(cli("test", project, *words, *QUICKLY), count)


@pytest.mark.parametrize(("words", "count"), EXTENTS)
def test_a_plugin(project, opencl_site, words, count):
    output = cli(
        "test", project, "--device", "opencl", *words, *QUICKLY, env={"PYTHONPATH": opencl_site}
    )
    assert_all_pass(output, count)


@pytest.mark.slow
def test_amds_gpus_compile(project):
    need_tool("hipcc")
    assert re.search(r"^gfx90a +21 of 21", cli("build", project, "--targets", "gfx90a"), re.M)


@on_x86
@pytest.mark.slow
def test_a_cross_build_traces_on_this_machine(tmp_path):
    need_tool("aarch64-linux-gnu-g++")
    project = copy_project(TESTS / "projects/derived", tmp_path)
    cli("build", project, "--machine", "arm64")
    assert b"norm_grad_jvp" in contents(wheel_in(project / "dist"))["derived/ops/lib-aarch64.so"]
