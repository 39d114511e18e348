"""`opwright test` on jvp ops, on gradients of `mut` arguments, and on `if needed` results."""

import contextlib

import pytest
from support import BASELINE, TESTS, cli, copy_project, tiny_project, write

from opwright.build.report import Reporter
from opwright.dist.editable import _FINDER
from opwright.testing.session import Session


@pytest.fixture(scope="module")
def project(tmp_path_factory, ml_dtypes):
    return copy_project(TESTS / "projects/derivatives", tmp_path_factory.mktemp("derivatives"))


def session_of(project, **options):
    return contextlib.closing(Session(project, Reporter(quiet=True), budget=3600, **options))


def test_right_derivatives_pass(project):
    with session_of(project, ops=["exp", "root", "scale"], frameworks=()) as session:
        derived = session.ops[3:]
        assert derived == ["exp_grad", "exp_jvp", "root_jvp", "scale_grad", "scale_jvp"]
        for op in derived:
            assert session.verdict(op, BASELINE) == ("passed", ""), op


@pytest.mark.parametrize(
    ("mistake", "op", "kind", "detail"),
    [
        ("takes the new value for the old", "scale_grad", "wrong gradient", "y_grad[0] is"),
        ("relies on x_grad", "scale_grad", "wrong when needed alone", "only y_grad is needed"),
        ("returns early", "scale_grad", "wrong when needed alone", "y_grad[0] is nan"),
        ("takes the new value for the old", "scale_jvp", "wrong tangent", "y_tangent[0] = 1"),
        ("drops the tail", "scale_jvp", "wrong tangent", "x_tangent_in[38] = 1"),
        ("keeps the second order", "scale_jvp", "wrong tangent", "must be linear"),
        ("takes None for one", "scale_jvp", "wrong tangent", "with x_tangent_in=None"),
    ],
)
def test_a_mistake_fails(project, monkeypatch, mistake, op, kind, detail):
    monkeypatch.setenv("MISTAKE", mistake)
    with session_of(project, frameworks=()) as session:
        status, text = session.verdict(op, BASELINE)
    assert (status, text.splitlines()[0]) == ("FAILED", kind)
    assert detail in text
    assert f"in the {'tangent' if op == 'scale_jvp' else 'gradient'} of scale(" in text


@pytest.mark.parametrize("name", ["torch", "paddle", "jax"])
def test_a_framework_is_held_to_the_gradients_of_mut_arguments(project, request, name):
    request.getfixturevalue(name)
    with session_of(project, frameworks=[name]) as session:
        assert session.verdict("scale", name) == ("passed", "")


NARROW = """\
narrow:
  types:
    U: [bfloat16, float64]
  args:
    x: float64[n]
    dtype: dtype[U]
  returns:
    out: U[n]
  backward: auto
"""
COPY = """\
#include <opwright/portable.h>
template <class U>
void Narrow(ow::Context& ctx, ow::In<double> x, ow::Out<U> out) {
  ow::copy(ctx, out, x);
}
OW_KERNEL(narrow, Narrow);
"""


def test_differences_are_not_rounded_to_a_dtype_attribute(tmp_path, ml_dtypes):
    files = {"ops.yaml": NARROW, "kernels/cpu/double.cc": None, "kernels/portable/copy.cc": COPY}
    files["reference.py"] = "def narrow(x, dtype): return x.astype(dtype)"
    with session_of(tiny_project(tmp_path, files=files), frameworks=()) as session:
        assert session.verdict("narrow_grad", BASELINE) == ("passed", "")


def test_an_editable_install_does_not_hide_what_is_tested(tmp_path):
    files = {"reference.py": "def double(x): return 2 * x"}
    project = tiny_project(tmp_path / "project", files=files)
    places = {"tiny": [str(write(tmp_path, {"old/tiny.py": "raise SystemExit(9)"}) / "old/tiny")]}
    finder = _FINDER.format(places=places)
    write(
        tmp_path,
        {"site/_editable_tiny.py": finder, "site/sitecustomize.py": "import _editable_tiny"},
    )
    output = cli("test", project, "--frameworks", "numpy", env={"PYTHONPATH": tmp_path / "site"})
    assert "1 passed" in output
