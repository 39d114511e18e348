"""Forward mode in torch, by `jvp`. Each function is held to one of torch's own ops."""

import gc
import weakref

import pytest

import opwright

pytestmark = pytest.mark.filterwarnings("ignore")


def normed(x, weight):
    return x * ((x * x).mean(-1, keepdim=True) + 1e-2).rsqrt() * weight


def add_norm_twice(ops, x, w):
    hidden = x * 1
    residual = x.detach() * 2
    ops.add_norm(hidden, residual, w)
    ops.add_norm(hidden, residual, w)
    return hidden * residual


def own_add_norm_twice(x, w):
    first = x + x.detach() * 2
    second = first + normed(first, w)
    return normed(second, w) * second


def add_norm_of_views(ops, x, w):
    base = x.repeat(2, 1)
    ops.add_norm(base[0], base[1], w)
    return base[:2].prod(0) + base.sum(0)


def own_add_norm_of_views(x, w):
    residual = x[0] + x[1]
    hidden = normed(residual, w)
    return hidden * residual + hidden + 2 * residual


def grow_twice(ops, x, w):
    grown = x * 0.1
    total = ops.grow(grown, w)
    ops.grow(grown)
    return grown * total.unsqueeze(-1)


def own_grow_twice(x, w):
    grown = (x * 0.1 + w).exp()
    return grown.exp() * grown.sum(-1, keepdim=True)


def exp_twice(ops, x, w):
    base = (x * w * 0.2).sin()
    ops.exp_in_place(base)
    ops.exp_in_place(base[0])
    return base[0] * base[1] * w


def own_exp_twice(x, w):
    base = (x * w * 0.2).sin().exp()
    return base[0].exp() * base[1] * w


def double_each(ops, x, w):
    rows = [x[0].float(), w.float()]
    ops.double_each(rows)
    return rows[0] * rows[1]


def sincos(ops, x, w):
    sin, cos, negative = ops.sincos(x * w, True)
    return sin * cos * negative + ops.sincos(x)[1]


FUNCTIONS = {
    "quadratic": (lambda ops, x, w: ops.quadratic(x, w, w * w), lambda x, w: w * x * x + w * w),
    "absent optional": (lambda ops, x, w: ops.quadratic(x.sin(), w), lambda x, w: w * x.sin() ** 2),
    "several results": (sincos, lambda x, w: -(x * w).sin() * (x * w).cos() * x * w + x.cos()),
    "two written": (add_norm_twice, own_add_norm_twice),
    "written views": (add_norm_of_views, own_add_norm_of_views),
    "written, with a result": (grow_twice, own_grow_twice),
    "written twice": (exp_twice, own_exp_twice),
    "written list": (double_each, lambda x, w: 4 * x[0].float() * w.float()),
}


@pytest.fixture
def point(torch):
    x = torch.tensor([[0.5, -1, 2], [1.5, 0.25, -2]], dtype=torch.float64)
    return x, torch.tensor([0.5, 0.25, -1], dtype=torch.float64)


@pytest.fixture
def compare(training, torch, point):
    def check(name, transform, ops=training):
        ours, own = FUNCTIONS[name]
        got = transform(lambda x, w: ours(ops, x, w))(*point)
        torch.testing.assert_close(got, transform(own)(*point))

    return check


def with_duals(torch, function, numbers=(0, 1)):
    forward_ad = torch.autograd.forward_ad

    def pushed(x, w):
        with forward_ad.dual_level():
            x = forward_ad.make_dual(x, x.cos()) if 0 in numbers else x
            w = forward_ad.make_dual(w, w.cos()) if 1 in numbers else w
            primal, tangent = forward_ad.unpack_dual(function(x, w))
            return primal, tangent

    return pushed


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_first_order(torch, compare, name):
    for numbers in ((0,), (1,), (0, 1)):
        compare(name, lambda f, numbers=numbers: with_duals(torch, f, numbers))
        compare(name, lambda f, numbers=numbers: torch.func.jacfwd(f, numbers))
    compare(name, lambda f: torch.no_grad()(with_duals(torch, f)))
    compare(name, lambda f: with_duals(torch, f), torch.ops.training)
    compare(name, lambda f: lambda x, w: torch.func.jvp(f, (x, w), (x + 1, w + 1)))


@pytest.mark.parametrize("name", ["quadratic", "absent optional", "written, with a result"])
def test_forward_over_reverse(torch, compare, name):
    def with_plain_autograd(function):
        def slopes(x, w):
            x, w = x.requires_grad_(), w.requires_grad_()
            x_grad, w_grad = torch.autograd.grad(function(x, w).sin().sum(), [x, w])
            return x_grad + w_grad

        return with_duals(torch, slopes)

    for numbers in ((0,), (1,), (0, 1)):
        compare(name, lambda f, n=numbers: torch.func.hessian(lambda *a: f(*a).sin().sum(), n))
    compare(name, with_plain_autograd)


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("name", ["quadratic", "absent optional", "written twice"])
def test_the_derivative_of_a_tangent(torch, compare, name, outer):
    jacobian = getattr(torch.func, outer)
    for first in ((0,), (1,), (0, 1)):
        for second in ((0,), (1,), (0, 1)):
            compare(name, lambda f, a=first, b=second: jacobian(torch.func.jacfwd(f, a), b))


def test_torchs_own_checks(training, torch, point):
    args = [tensor.requires_grad_() for tensor in (*point, point[1] * 2)]
    assert torch.autograd.gradcheck(
        training.quadratic, args, check_forward_ad=True, check_batched_forward_grad=True
    )
    assert torch.autograd.gradgradcheck(training.quadratic, args, check_fwd_over_rev=True)
    assert torch.autograd.gradcheck(with_duals(torch, training.quadratic), args[:2])


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("how", ["duals", "jvp", "hessian"])
@pytest.mark.parametrize("name", ["quadratic", "written, with a result"])
def test_compiled(training, torch, point, name, how, backend):
    ours, own = FUNCTIONS[name]
    transform = {
        "duals": lambda f: with_duals(torch, f),
        "jvp": lambda f: lambda x, w: torch.func.jvp(f, (x, w), (x + 1, w + 1)),
        "hessian": lambda f: torch.func.hessian(lambda x, w: f(x, w).sum()),
    }[how]
    torch._dynamo.reset()
    function = transform(lambda x, w: ours(training, x, w))
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    torch.testing.assert_close(compiled(*point), transform(own)(*point))


def test_compiled_duals_reach_torch_ops(torch, compare):
    def transform(function):
        return torch.compile(with_duals(torch, function), fullgraph=True, backend="aot_eager")

    torch._dynamo.reset()
    compare("quadratic", transform, torch.ops.training)


def test_a_tangent_is_never_lost(training, slopes, torch):
    x = torch.ones(3)

    def raises(function, message):
        with pytest.raises(opwright.GradientError, match=message):
            torch.func.jvp(function, (x,), (x,))

    raises(slopes.cube, r"slopes\.ops\.cube declares no 'jvp', so 'x' has no tangent")
    raises(lambda t: slopes.bump(t * 1), "bump declares no 'jvp'")
    raises(lambda t: training.lopsided(x, t), "argument 'scale', and lopsided_jvp takes no")
    raises(lambda t: training.lopsided(t, x, True), "lopsided_jvp returns no 'square_tangent'")
    raises(torch.func.grad(lambda t: training.sincos(t)[0].sum()), "sincos_grad declares no 'jvp'")
    raises(torch.func.jacfwd(lambda t: training.sincos(t)[0]), "sincos_jvp declares no 'jvp'")
    raises(torch.func.jacfwd(lambda t: training.grow(t * 1)), "grow_jvp declares no 'jvp'")
    with pytest.raises(opwright.GradientError, match="grow_jvp declares no 'backward'"):
        torch.func.jacrev(torch.func.jacfwd(lambda t: training.grow(t * 1)))(x)

    def overwrites_its_weight(t):
        hidden = t * 1
        training.add_norm(hidden, t * 1, hidden)

    raises(overwrites_its_weight, "need 'weight', which shares memory")
    _, tangent = torch.func.jvp(lambda t: training.lopsided(t, x * 2)[0], (x,), (x,))
    assert tangent.tolist() == [2, 2, 2]


def test_a_destination_cannot_hide_a_tangent(training, torch, point):
    def into(x, w):
        return training.quadratic(x, w, out=torch.empty(2, 3, dtype=x.dtype))

    got = with_duals(torch, into)(*point)
    torch.testing.assert_close(got, with_duals(torch, training.quadratic)(*point))


def test_a_result_is_freed_at_once(training, torch, point):
    x, w = point
    forward_ad = torch.autograd.forward_ad
    gc.disable()
    try:
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x)
            result = weakref.ref(training.quadratic(dual, w.requires_grad_()))
            assert result() is None
    finally:
        gc.enable()


def test_paddle_takes_two_backward_passes(training, paddle):
    from paddle.incubate.autograd import jvp

    x = paddle.to_tensor([1.0, 2.0])
    weight = paddle.to_tensor([3.0, 5.0])
    _, tangent = jvp(lambda t: training.quadratic(t, weight), x, paddle.ones([2]))
    assert tangent.tolist() == [6, 20]
