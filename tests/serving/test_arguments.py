"""Keyword-only arguments, a dtype that follows another, and the lists, on every front."""

import inspect
import io
import re

import numpy as np
import pytest
import yaml
from support import TESTS, cli, floats, need_module, python, refused, run, write

import opwright
from opwright.project.json_schema import ops_schema
from opwright.schema.reader import read_ops

FRONTS = ["numpy", "torch", "torch.compile", "paddle", "paddle.static", "jax", "jax.jit"]


@pytest.fixture(params=FRONTS)
def call(request):
    """call(function, *arrays) runs the function on one framework's tensors."""
    name, _, compiler = request.param.partition(".")
    framework = np if name == "numpy" else request.getfixturevalue(name)
    convert = framework.numpy.asarray if name == "jax" else getattr(framework, "to_tensor", None)

    def called(function, *arrays):
        if compiler == "compile":
            function = framework.compile(function, fullgraph=True, backend="aot_eager")
        elif compiler == "static":
            function = framework.jit.to_static(function, full_graph=True)
        elif compiler == "jit":
            function = framework.jit(function)
        return np.asarray(function(*map(convert or framework.asarray, arrays)))

    return called


def test_keyword_only_arguments(serving, call):
    def model(x, w):
        y = serving.affine(x, weight=w, gain=2.0)
        return serving.affine(y, 1.0, gain=3, mode="unshifted", negate=True, weight=w)

    x = floats(2, 3)
    np.testing.assert_array_equal(call(model, x, x + 1), -3 * (2 * x * (x + 1) + 0.5) * (x + 1))


def test_lists(serving, call):
    def model(x, y):
        usual = serving.mix(x, [y, y, None, None, y])
        return serving.mix(usual, (None, x, y), [True], names=["plus", "minus"])

    x = floats(4)
    np.testing.assert_array_equal(call(model, x, x * x), 3 * x * x)


def test_a_dtype_follows_another(serving, call):
    def model(x):
        return serving.convert(x)

    assert call(model, floats(3)).dtype == "float32"  # which is not the first of U's


def test_a_dtype_that_follows_another_can_be_named(serving, torch):
    x = floats(3)
    assert serving.convert(x.astype("float64"), None).dtype == "float64"
    assert serving.convert(x, "float64").dtype == "float64"
    assert torch.ops.serving.convert(torch.tensor(x)).dtype == torch.float32
    half = x.astype("float16")
    assert serving.convert(half, out_dtype=np.float32).dtype == "float32"
    words = "'out_dtype' must be float64 or float32, and defaults to T, which is float16 here"
    refused(lambda: serving.convert(half), words)
    refused(lambda: serving.convert(torch.tensor(half, device="meta")), words)
    with torch.autocast("cpu", torch.bfloat16):
        assert serving.convert(torch.tensor(x).bfloat16()).dtype == torch.float32


def test_wrong_calls(serving, jax):
    x = floats(2)
    refused(lambda: serving.affine(x, 1.0, False), "takes 2 positional argument(s), got 3", "*,")
    refused(lambda: serving.affine(x, weight=x), "'gain' is missing")
    for given in (x, jax.numpy.asarray(x)):
        refused(lambda x=given: serving.mix(x, [], [1]), "'enabled' must be a list of bools")
        refused(lambda x=given: serving.mix(x, [], names="plus"), "'names' must be a list of strs")
        refused(lambda x=given: serving.mix(x, [], names=[]), "requires len(names) > 0")
        refused(lambda x=given: serving.mix(x, [None, x[:1]]), "'terms[1]' must be float32[n]")
        refused(lambda x=given: serving.mix(x, None), "'terms' must be a list of tensors")
    with pytest.raises(opwright.KernelError, match="got caf\xe9"):
        serving.mix(x, [], names=["plus", "caf\xe9"])


def test_signatures_and_stubs(serving, serving_site):
    assert str(inspect.signature(serving.affine)) == (
        "(x, shift=0.5, *, negate=False, weight, mode='plain', gain, out=None)"
    )
    assert str(inspect.signature(serving.mix)) == (
        "(x, terms, enabled=[True, False], names=['plus', 'minus'], *, out=None)"
    )
    stubs = (serving_site / "serving/__init__.pyi").read_text()
    compile(stubs, "stubs", "exec")
    assert "shift: float = 0.5, *, negate: bool = False, weight: _Tensor," in stubs
    assert "terms: _abc.Sequence[_Tensor | None], enabled: _abc.Sequence[bool] =" in stubs


def test_torch_ops(serving, torch):
    assert str(torch.ops.serving.affine.default._schema) == (
        "serving::affine(Tensor x, float shift=0.5, *, bool negate=False, Tensor weight, "
        'str mode="plain", float gain) -> Tensor'
    )
    x = torch.arange(3.0, requires_grad=True)
    assert torch.ops.serving.affine(x, weight=x, gain=2.0).tolist() == [0.5, 2.5, 8.5]
    torch.library.opcheck(torch.ops.serving.affine.default, (x,), {"weight": x, "gain": 2.0})
    plain = x.detach()
    torch.library.opcheck(torch.ops.serving.mix.default, (plain, [None, plain], [True], ["minus"]))
    batch = torch.arange(6.0).view(2, 3)
    mapped = torch.vmap(lambda row: serving.mix(plain, [None, None, row]))(batch)
    assert mapped.tolist() == (plain + batch).tolist()


def test_an_exported_program_keeps_them(serving, torch):
    class Model(torch.nn.Module):
        def forward(self, x):
            y = serving.mix(x, [None, x], [True], ["minus"]) + serving.convert(x)
            return serving.affine(y, weight=x, gain=2.0)

    x = torch.arange(3.0)
    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (x,)), file)
    assert torch.export.load(file).module()(x).tolist() == [0.5, 2.5, 8.5]


def test_symbolic_trace_keeps_them(serving, torch):
    def model(x):
        return serving.mix(serving.affine(x, weight=x, gain=2.0), [x, None])

    x = torch.arange(3.0)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))


def test_a_keyword_only_float_may_change_under_torch_compile(serving, torch):
    torch.compiler.reset()
    gradient = torch.func.grad(lambda x, gain: serving.affine(x, weight=x, gain=gain).sum())
    compiled = torch.compile(torch.vmap(gradient, (0, None)), fullgraph=True, backend="aot_eager")
    x = torch.randn(2, 3)
    for gain in (0.5, 2.5, -3.0):
        torch.testing.assert_close(compiled(x, gain), 2 * gain * x)


def test_a_gradient_op_may_have_keyword_only_arguments(serving, torch, paddle, jax):
    def loss(x):
        return serving.affine(x, weight=x, gain=3.0, negate=True).sum()

    x = floats(3)
    assert jax.grad(loss)(jax.numpy.asarray(x)).tolist() == [0, -6, -12]
    for function, tensor in (
        (loss, torch.tensor(x, requires_grad=True)),
        (torch.compile(loss, backend="aot_eager"), torch.tensor(x, requires_grad=True)),
        (loss, paddle.to_tensor(x, stop_gradient=False)),
        (paddle.jit.to_static(loss, full_graph=True), paddle.to_tensor(x, stop_gradient=False)),
    ):
        function(tensor).backward()
        assert tensor.grad.tolist() == [0, -6, -12]


def test_autocast_passes_keyword_only_arguments_on(serving, torch):
    x = torch.arange(3.0)
    with torch.autocast("cpu", torch.bfloat16):
        assert serving.affine(x, weight=x.bfloat16(), gain=2.0).tolist() == [0.5, 2.5, 8.5]


def test_a_list_with_none_loses_no_gradient_in_silence(serving, torch):
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(opwright.GradientError, match="'terms' has no gradient"):
        serving.mix(x.detach(), [None, x]).sum().backward()


def test_calls_are_logged_recorded_and_replayed(serving_site, tmp_path):
    code = """
        import numpy as np, opwright, serving
        x = np.float32([1, np.inf])
        for call in (
            lambda: serving.mix(x, [None, x], [False, True], ["plus", "minus"]),
            lambda: serving.affine(x, weight=x, gain=0.0),
        ):
            try:
                call()
            except opwright.KernelError as error:
                print(error)
    """
    env = {"OPWRIGHT_RECORD": tmp_path, "OPWRIGHT_CHECK": "nan"}
    output = python(code, serving_site, env=env)
    assert "terms=[None, float32[2]], enabled=[False, True], names=['plus', 'minus']" in output
    path = {"PYTHONPATH": serving_site}
    for name in ("mix", "affine"):
        (recording,) = tmp_path.glob(f"serving.{name}-*")
        assert "it made a NaN, in out[1]" in cli("replay", recording, env=path, status=1)
    (recording,) = tmp_path.glob("serving.mix-*")
    cli("replay", recording, "--executable", tmp_path / "program", env=path)
    assert "serving.mix" in run(tmp_path / "program")


@pytest.mark.parametrize(
    "frameworks", ["numpy", pytest.param("torch,paddle,jax", marks=pytest.mark.slow)]
)
def test_opwright_test_draws_such_calls(serving_site, frameworks):
    output = cli("test", serving_site.parent, "--frameworks", frameworks)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    for name in ("encode", "decode", "convert", "mix", "affine", "affine_grad"):
        assert rows[name][0] == "passed", output
    assert re.search("pack, unpack on .*: NumPy has no float4_e2m1fn_x2", output), output


def test_an_editor_accepts_the_marker():
    declarations = yaml.safe_load((TESTS / "projects/serving/ops.yaml").read_text())
    validator = need_module("jsonschema").Draft7Validator(ops_schema())
    assert list(validator.iter_errors(declarations)) == []


MISTAKES = {
    "x: T[n]\n    *\n    y: int": 'write "*": with the quotes',
    "x: T[n]\n    *:\n    y: int": 'write "*": with the quotes',
    'x: T[n]\n    "*":': "no argument follows '*'",
    'x: T[n]\n    "*":\n      y: int': "at the same indentation",
    "x: T[n]\n    a: int = 1\n    b: int": "Or make it keyword-only",
    "x: T[n]\n    d: dtype[T] = T": "defaults to its own variable",
    "x: T[n]\n    y: U[n]\n    d: dtype[U] = T": "never lets U equal that",
    "x: T[n]\n    d: dtype[T] = t": "Did you mean 'T'?",
    "x: T[n]\n    a: list[bool] = [1]": "[True, False]",
    "x: T[n]\n    a: list[str] = a": '["a", "b"]',
    "x: T[n]\n    a: list[str]\n  require:\n    - a[0] == 'b'": "Only len() reads one",
    "x: list[mut T[n] | None]": "torch.compile cannot take",
    "x: list[T[n] | None]\n  backward: op": "cannot go with 'backward'",
    "x: T[n]\n  returns:\n    y: list[T[n] | None]": "only arguments can be",
}


@pytest.mark.parametrize(("args", "words"), MISTAKES.items())
def test_mistakes_in_a_declaration(tmp_path, args, words):
    types = "    T: [float32]\n" + ("    U: [int8]\n" if "U[" in args else "")
    write(tmp_path, {"ops.yaml": f"op:\n  types:\n{types}  args:\n    {args}\n"})
    with pytest.raises(opwright.BuildError) as caught:
        read_ops(tmp_path, ["ops.yaml"])
    (problem,) = caught.value.problems
    assert words in problem
