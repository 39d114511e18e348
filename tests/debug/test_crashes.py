"""Crash reports, and the symbols that give them their lines."""

import re
import signal
import sys
import zipfile

import pytest
from support import (
    BASELINE,
    cli,
    contents,
    line_of,
    need_tool,
    on_x86,
    python,
    run,
    wheel_in,
    write,
)

FILE = "kernels/cpu/misbehave.cc"
CALL = """
import faults, numpy
def step():
    faults.misbehave(numpy.ones(4, "float32"), {!r})
step()
"""


def crash(site, how, before="", died=signal.SIGSEGV, **env):
    return python(before + CALL.format(how), site, env=env, status=-died)


@pytest.mark.parametrize(
    ("how", "died", "cause", "code"),
    [
        ("null", signal.SIGSEGV, "at the address 0x0, which is a null pointer", "nowhere = 1"),
        ("abort", signal.SIGABRT, "SIGABRT", "std::abort"),
        ("jump", signal.SIGSEGV, "null pointer", "no_function(), "),
        ("recurse", signal.SIGSEGV, "which is a stack overflow", "Descend(room)"),
        ("thread", signal.SIGSEGV, "null pointer", "nowhere = 2"),
        ("pool", signal.SIGSEGV, "null pointer", 'how == "pool" ? 3'),
        ("pool recurse", signal.SIGSEGV, "which is a stack overflow", "Descend(room)"),
        pytest.param("divide", signal.SIGFPE, "SIGFPE", "most / zero", marks=on_x86),
        pytest.param("trap", signal.SIGILL, "SIGILL", "__builtin_trap", marks=on_x86),
    ],
)
def test_a_crash_is_reported_and_still_ends_the_process(faults_site, how, died, cause, code):
    report = crash(faults_site, how, died=died, OPWRIGHT_NUM_THREADS=2)
    assert report.count("opwright: faults.misbehave crashed with") == 1
    assert cause in report
    assert f"target: {BASELINE}" in report
    assert f"(x=float32[4], how='{how}') -> (out=float32[4], found=?)" in report
    assert f"  {faults_site.parent}/{line_of(faults_site, FILE, code)} in " in report
    assert 'File "<string>", line 4 in step' in report
    assert len(report.splitlines()) < 30


ENABLE = "import faulthandler; faulthandler.enable()\n"
CALLED = "import faults, numpy; faults.root(numpy.ones(1))\n"


@pytest.mark.parametrize(
    ("before", "theirs"),
    [
        (ENABLE, "Fatal Python error"),
        (CALLED + ENABLE, "Fatal Python error"),
        (CALLED + ENABLE + "import opwright; opwright.use(None)", "Fatal Python error"),
        # Paddle imports TVM-FFI if it can, whose handler would take the place of Paddle's.
        (CALLED + "import sys; sys.modules['tvm_ffi'] = None; import paddle", "FatalError"),
    ],
)
def test_other_handlers_still_run(faults_site, before, theirs, paddle):
    report = crash(faults_site, "null", before)
    assert (report.count("crashed with"), report.count(theirs)) == (1, 1)
    assert line_of(faults_site, FILE, "nowhere = 1") in report


def test_a_crash_elsewhere_is_not_blamed_on_an_op(faults_site):
    assert python(CALLED + "import ctypes; ctypes.string_at(8)", faults_site, status=-11) == ""
    assert crash(faults_site, "null", OPWRIGHT_CRASH_REPORT="Off") == ""


def test_the_last_line_before_a_crash_is_kept(faults_site, tmp_path):
    crash(faults_site, "null", OPWRIGHT_LOG=2, OPWRIGHT_LOG_FILE=tmp_path / "log")
    assert (tmp_path / "log").read_text().endswith("about to null\n")


def test_pytest_does_not_swallow_the_report(faults_site, tmp_path):
    write(tmp_path, {"test_it.py": CALL.format("null").replace("\nstep()", "\ntest_it = step")})
    env = {
        "PYTHONPATH": faults_site,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "PYTEST_PLUGINS": "opwright.testing.plugin",
    }
    assert "crashed with" in run(sys.executable, "-m", "pytest", cwd=tmp_path, env=env, status=-11)


def test_symbols_are_in_an_archive_and_found_by_build_id(faults_site, tmp_path):
    project, line = faults_site.parent, line_of(faults_site, FILE, "nowhere = 1")
    assert not any(b".debug_line" in data for data in contents(wheel_in(project / "dist")).values())
    (archive,) = project.glob("build/opwright/symbols/*.symbols.zip")
    elsewhere = {"OPWRIGHT_CACHE": tmp_path / "cache"}
    report = crash(faults_site, "null", **elsewhere)
    assert line not in report
    assert " in Misbehave" in report
    wanted = re.search(r"Set OPWRIGHT_SYMBOLS to .* \(build id (\w\w)(\w+)\)", report)
    assert f".build-id/{wanted[1]}/{wanted[2]}.debug" in zipfile.ZipFile(archive).namelist()
    cut = write(tmp_path, {"cut.symbols.zip": archive.read_bytes()[:100]})
    assert "not a whole archive" in crash(faults_site, "null", **elsewhere, OPWRIGHT_SYMBOLS=cut)
    assert f"  {line} in" in crash(
        faults_site, "null", **elsewhere, OPWRIGHT_SYMBOLS=f"{cut}:{archive}"
    )
    assert f"  {line} in" in crash(faults_site, "null", **elsewhere, PATH="")  # no binutils


def test_a_kernel_errors_traceback_ends_at_the_cxx_line(faults_site):
    file, line = line_of(faults_site, FILE, "as it was told").split(":")
    *_, frame, code, error = python(CALL.format("fail"), faults_site, status=1).splitlines()
    assert frame == f'  File "{faults_site.parent}/{file}", line {line}, in misbehave'
    assert code.strip() == 'OW_CHECK(how != "fail", "as it was told");'
    assert error.startswith(f"opwright.KernelError: {file}:{line}: misbehave on")


BACKWARD = {
    "torch": """
        import faults, torch
        x = torch.eye(3).to_sparse_csr().requires_grad_()
        loss = faults.csr_scale(x).to_dense().sum()
        loss.backward()
    """,
    "paddle": """
        import faults, paddle
        x = paddle.eye(3).to_sparse_csr()
        x.stop_gradient = False
        loss = paddle.sparse.sum(faults.csr_scale(x))
        loss.backward()
    """,
}


@pytest.mark.parametrize("framework", BACKWARD)
def test_a_sparse_gradient_crashes_on_the_same_line_in_replay(
    faults_site, tmp_path, framework, request
):
    request.getfixturevalue(framework)
    line = line_of(faults_site, "kernels/cpu/csr_scale.cc", "gradient_values[i]")
    report = python(BACKWARD[framework], faults_site, env={"OPWRIGHT_RECORD": tmp_path}, status=-11)
    assert "faults.csr_scale_grad crashed with SIGSEGV" in report
    assert "x=csr float32[3, 3] nnz 3, alpha=2" in report
    assert f"{line} in CsrScaleGrad" in report
    assert "in backward" in report
    (saved,) = tmp_path.iterdir()
    assert f"opwright replay {saved}\n" in report
    env = {"PYTHONPATH": faults_site}
    assert f"{line} in CsrScaleGrad" in cli("replay", saved, env=env, status=-11)
    cli("replay", saved, "--executable", tmp_path / "again", env=env)
    assert line in run(need_tool("gdb"), "-batch", "-ex", "run", tmp_path / "again")
