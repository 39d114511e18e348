"""What `backward: auto` cannot derive, and how the build says so."""

import pytest
from support import BASELINE, DECLARATION, build_site, cli, python, tiny_project

AUTO = DECLARATION + "  backward: auto\n"
PORTABLE = """\
#include <opwright/portable.h>

struct Square {
  template <class X>
  OW_FN auto operator()(X x) const {
    return x * x;
  }
};

template <class T>
void Double(ow::Context& ctx, PARAMETERS) {
  BODY
}
OW_KERNEL(double, Double);
"""
SQUARED = "ow::map(ctx, Square{}, out, x);"


def project_with(folder, declaration, body=SQUARED, parameters="ow::In<T> x, ow::Out<T> out"):
    kernel = PORTABLE.replace("BODY", body).replace("PARAMETERS", parameters)
    files = {"ops.yaml": declaration, "kernels/cpu/double.cc": None}
    return tiny_project(folder, files=files | {"kernels/portable/double.cc": kernel})


def test_an_op_without_a_portable_kernel(tmp_path):
    output = cli("build", tiny_project(tmp_path, files={"ops.yaml": AUTO}), status=1)
    assert "ops.yaml:1:1: double has 'backward: auto', but no kernel under kernels/port" in output


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        (AUTO.replace("out: T[n]", "out: T[?m]"), "'out' has a '?' size"),
        (AUTO.replace("float32, float64", "int32"), "no argument is a floating tensor"),
        (AUTO + "  effects: true\n", "effects"),
        (DECLARATION + "  jvp: auto\n", "'jvp' cannot be auto by itself"),
        (DECLARATION + "  backward: Auto\n", "Did you mean 'auto'?"),
    ],
)
def test_declarations(tmp_path, declaration, words):
    assert words in cli("build", project_with(tmp_path, declaration), status=1)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for (int i = 0; i < x.size(); ++i) out[i] = x[i]; (void)ctx;", "its host code must be"),
        (f"if (x.size() == 1) out[0] = x[0]; else {SQUARED}", "the shapes [[1],[1]]"),
        (
            f'OW_CHECK(x.size() == 12345, "not that"); {SQUARED}',
            "its kernel refused each: not that",
        ),
    ],
)
def test_kernels(tmp_path, body, words):
    assert words in cli("build", project_with(tmp_path, AUTO, body), status=1)


def test_a_value_that_goes_through_its_bits(tmp_path):
    project = project_with(tmp_path, AUTO.replace("float32, float64", "float32"))
    source = project / "kernels/portable/double.cc"
    masked = "ow::bit_cast<float>(ow::bit_cast<int32_t>(x) & 0x7fffffff)"
    source.write_text(source.read_text().replace("x * x", masked))
    assert "step 1 (ow::map) passes a value through bit_cast" in cli("build", project, status=1)


def test_an_old_value_that_is_overwritten(tmp_path):
    declaration = AUTO.replace("x: T[n]\n  returns:\n    out: T[n]", "x: mut T[n]")
    project = project_with(tmp_path, declaration, "ow::map(ctx, Square{}, x, x);", "ow::Mut<T> x")
    output = cli("build", project, status=1)
    assert "step 1 (ow::map) would need the old value of 'x', which the op overwrites" in output


def test_an_op_that_is_named_auto_keeps_its_meaning(tmp_path):
    gradient = "auto:\n  types:\n    T: [float32, float64]\n  args:\n    out_grad: T[n]\n"
    gradient += "  returns:\n    x_grad: T[n]\n"
    project = project_with(tmp_path, AUTO + gradient)
    with (project / "kernels/portable/double.cc").open("a") as source:
        source.write("OW_KERNEL(auto, Double);\n")
    code = """
        import jax, tiny
        print(jax.grad(lambda x: 3 * tiny.double(x).sum())(jax.numpy.ones(1)))
    """
    assert python(code, build_site(project)).endswith("[9.]\n")


def test_a_path_that_no_sample_took_is_still_right(tmp_path):
    body = "if (x.size() == 777) return ow::map(ctx, Square{}, out, x);\n ow::copy(ctx, out, x);"
    project = project_with(tmp_path, AUTO, body)
    assert "double saves all its arguments" in cli("build", project, "--targets", BASELINE)
    code = """
        import jax, tiny
        for n in (776, 777):
            print(jax.grad(lambda x: tiny.double(x).sum())(jax.numpy.full(n, 4.0))[0])
    """
    assert python(code, build_site(project)).endswith("1.0\n8.0\n")


def test_an_argument_that_no_sample_reads_is_saved(tmp_path):
    declaration = AUTO.replace("x: T[n]", "x: T[n]\n    w: T[n]")
    body = "ow::map(ctx, Square{}, out, x.size() == 777 ? w : x);"
    project = project_with(tmp_path, declaration, body, "ow::In<T> x, ow::In<T> w, ow::Out<T> out")
    code = """
        import jax, tiny
        ones = jax.numpy.ones(777)
        print(jax.grad(lambda w: tiny.double(ones, w).sum())(4 * ones)[0])
    """
    assert python(code, build_site(project)).endswith("8.0\n")
