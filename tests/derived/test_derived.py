"""`backward: auto` on the CPU: values, kinks, what is saved, and what is computed."""

import itertools

import pytest
import torch
import twins
from against_torch import FIRST_ORDER, as_pure, assert_same_derivatives, derivative
from back_ends import LEVELS
from calls import calls
from support import cli, python

import opwright

CALLS = calls()


@pytest.mark.parametrize("target", [*LEVELS, "portable"])
@pytest.mark.parametrize("name", CALLS)
def test_both_modes_to_the_second_order(derived, name, target):
    op, args, written, frozen = CALLS[name]
    if target not in (*opwright.explain(derived.norm).usable, "portable"):
        pytest.skip(f"needs a CPU with {target}")
    with opwright.use(target):
        assert_same_derivatives(
            getattr(derived, op), getattr(twins, op), args, written=written, frozen=frozen
        )


@pytest.mark.parametrize("rows", [64, 201, 9000])
def test_many_rows_in_one_pass(derived, rows):
    torch.manual_seed(0)
    args = torch.randn(rows, 37), torch.randn(37), torch.randn(37)
    got = derivative("grad", *as_pure(derived.norm, args))
    want = derivative("grad", *as_pure(twins.norm, [arg.double() for arg in args]))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, check_dtype=False)


def test_ties_and_kinks_are_torchs(derived):
    grid = [row for row in itertools.product([-1, 0, 0.5, 1], repeat=3) if row[1] < row[2]]
    a, b, c = torch.tensor(grid, dtype=torch.float64).T.contiguous()
    for result in range(6):

        def only(function, result=result):
            return lambda *args: function(*args)[result]

        # torch's forward mode gives NaN for the power of 0, where its gradient is 0.
        orders = ["grad"] if result == 4 else FIRST_ORDER
        assert_same_derivatives(only(derived.kinks), only(twins.kinks), (a, b, c), orders)


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("norm", torch.float32, 1e-4),
        ("softmax", torch.float32, 1e-5),
        ("norm", torch.bfloat16, 5e-2),
        ("lookup", torch.bfloat16, 2e-2),
    ],
)
def test_narrower_dtypes(derived, name, dtype, tolerance):
    narrow = [arg.to(dtype) if arg.is_floating_point() else arg for arg in CALLS[name].args]
    wide = [arg.double() if arg.is_floating_point() else arg for arg in narrow]
    for order in ("grad", "jvp"):
        got = derivative(order, *as_pure(getattr(derived, name), narrow))
        want = derivative(order, *as_pure(getattr(twins, name), wide))
        assert {tensor.dtype for tensor in got} == {dtype}
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("norm", [0, 1]),  # not the bias
        ("softmax", ["result"]),
        ("lookup", [1]),  # not the table
        ("noisy", [1]),  # the seed, and no mask
        ("total", [1]),
    ],
)
def test_it_saves_what_a_person_would(derived, name, expected):
    args = [
        arg.clone().requires_grad_(arg.is_floating_point()) if torch.is_tensor(arg) else arg
        for arg in CALLS[name].args
    ]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = getattr(derived, name)(*args)
    tensors = [result if place == "result" else args[place] for place in expected]
    assert [tensor.data_ptr() for tensor in saved] == [tensor.data_ptr() for tensor in tensors]


@pytest.mark.parametrize(
    ("needs", "steps"),
    [("111", ["rows", "sum_to", "sum_to"]), ("100", ["rows"]), ("001", ["sum_to"])],
)
def test_only_the_needed_steps_run_and_all_are_compiled(derived_site, needs, steps):
    code = f"""
        import torch, derived.ops
        args = [torch.randn(shape) for shape in [(3, 5), (5,), (5,)]]
        for arg, flag in zip(args, "{needs}"):
            arg.requires_grad = flag == "1"
        derived.ops.norm(*args).sum().backward()
    """
    log = python(code, derived_site, env={"OPWRIGHT_LOG": "2"})
    ran = [line.partition("ow::")[2] for line in log.splitlines() if "ow::" in line]
    assert ran == [f"{step}, compiled, for step 1" for step in steps]


def test_an_argument_that_has_no_gradient_raises(derived):
    x, angles = (arg.clone().requires_grad_() for arg in CALLS["rotate"].args)
    written = x.clone()
    derived.rotate(written, angles)
    with pytest.raises(opwright.GradientError, match="'angles'"):
        written.sum().backward()


def test_the_third_order_raises(derived):
    value = x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    value = derived.guarded(x)
    for _ in range(2):
        (value,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
    with pytest.raises(opwright.GradientError, match=r"guarded_grad_grad .* second order"):
        value.sum().backward()


def test_where_shows_the_steps(derived_site):
    def shown(op):
        return cli("where", f"derived.{op}", env={"PYTHONPATH": derived_site})

    assert (
        "derived.ops.softmax_grad is derived from the portable kernel of softmax\n"
        "  saves: out\n  rows:\n    x_grad = out * (out_grad - sum(out * out_grad))\n"
    ) in shown("softmax")
    assert "Forward mode: softmax_jvp" in shown("softmax")
    assert "x_grad@0 = " in shown("gate")
    assert "/ length" in shown("add_norm")
    assert "x_grad_in * weight" in shown("add_norm")


def test_derived_ops_are_not_exported(derived):
    assert "norm" in derived.__all__
    assert "norm_grad" not in derived.__all__
