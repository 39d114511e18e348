"""`backward` with `mut`. Each model is held to one that is written with the framework's own ops."""

import gc
import weakref

import numpy as np
import pytest
from support import refused

import opwright

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.array([[0.5, -1, 2], [1.5, 0.25, -2]], "float32")
R = np.array([[2, 3, -1], [1, -0.5, 4]], "float32")
W = np.array([0.5, 1.5, -1], "float32")


def normed(x, weight):
    return x * ((x * x).mean(-1, keepdim=True) + 1e-2).rsqrt() * weight


def layers(ops, x, r, w):
    """As in a transformer, each layer writes what the one before it has saved."""
    hidden = x * 1
    residual = r * 1
    for _ in range(3):
        ops.add_norm(hidden, residual, w)
        hidden = hidden * w
    return hidden + residual * residual


def own_layers(x, r, w):
    for _ in range(3):
        r = r + x
        x = normed(r, w) * w
    return x + r * r


def one_used(ops, x, r, w):
    hidden = x * 1
    residual = r * 1
    ops.add_norm(hidden, residual, w)
    return hidden * hidden


def with_a_result(ops, x, r, w):
    grown = x * r
    total = ops.grow(grown, w)
    ops.grow(grown.detach() * 0)
    return grown * total.unsqueeze(-1)


def own_with_a_result(x, r, w):
    grown = (x * r + w).exp()
    return grown * grown.sum(-1, keepdim=True)


def a_list(ops, x, r, w):
    rows = [x[0] * w, r[1] * w]
    ops.double_each(rows)
    return rows[0] * rows[1]


def no_dimensions(ops, x, r, w):
    first = (x * r * w).mean()
    second = (x + w).mean()
    ops.exp_in_place(first)
    ops.exp_in_place(second, first)
    return first * second


def with_state(ops, x, r, w):
    seen = w.detach() * 0
    calls = (w.detach()[:1] * 0).int()
    out = ops.tally(x[0] * r[0] * w, seen, calls)
    return out * seen.detach() * calls.sum().to(out.dtype)


def own_with_state(x, r, w):
    product = x[0] * r[0] * w
    return 3 * product * product.detach()


MODELS = {
    "layers": (layers, own_layers),
    "one used": (one_used, lambda x, r, w: normed(x + r, w) ** 2),
    "with a result": (with_a_result, own_with_a_result),
    "a list": (a_list, lambda x, r, w: 4 * x[0] * r[1] * w * w),
    "no dimensions": (
        no_dimensions,
        lambda x, r, w: 2 * (x * r * w).mean().exp() * (x + w).mean().exp(),
    ),
    "with state": (with_state, own_with_state),
}


def leaves_of(framework, frozen=()):
    make = framework.tensor if framework.__name__ == "torch" else framework.to_tensor
    leaves = [make(array) for array in (X, R, W)]
    for number, leaf in enumerate(leaves):
        leaf.requires_grad = number not in frozen
    return leaves


def outcome(framework, function, frozen=()):
    leaves = leaves_of(framework, frozen)
    out = function(*leaves)
    out.sum().backward()
    return [out, *(leaf.grad for leaf in leaves if leaf.requires_grad)]


def assert_same(got, want):
    for ours, own in zip(got, want, strict=True):
        np.testing.assert_allclose(ours.detach().numpy(), own.detach().numpy(), 1e-4, 1e-5)


@pytest.fixture(params=["torch", "paddle"])
def framework(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("frozen", [(), (0, 1), (2,), (0, 2)])
@pytest.mark.parametrize("name", MODELS)
def test_eager(training, framework, name, frozen):
    ours, own = MODELS[name]
    got = outcome(framework, lambda *leaves: ours(training, *leaves), frozen)
    assert_same(got, outcome(framework, own, frozen))


@pytest.mark.parametrize("how", ["torch.ops", "func", "compile", "export"])
@pytest.mark.parametrize("name", MODELS)
def test_torch_graphs_and_transforms(training, torch, name, how):
    ours, own = MODELS[name]
    ops = torch.ops.training if how == "torch.ops" else training

    class Model(torch.nn.Module):
        def forward(self, x, r, w):
            return ours(ops, x, r, w)

    model = Model()
    if how == "func":
        arrays = leaves_of(torch, range(3))
        for argnums in ((0, 1, 2), (2,)):
            got = torch.func.jacrev(model, argnums)(*arrays)
            assert_same(got, torch.func.jacrev(own, argnums)(*arrays))
        return
    torch._dynamo.reset()
    if how == "compile":
        model = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    elif how == "export":
        model = torch.export.export(model, (*leaves_of(torch),)).module()
    for frozen in ((), (0, 1)):
        assert_same(outcome(torch, model, frozen), outcome(torch, own, frozen))


def test_inductor_writes_the_inputs_of_its_graph(training, torch):
    @torch.compile(fullgraph=True)
    def compiled(hidden, residual, w):
        training.add_norm(hidden, residual, w)
        training.add_norm(hidden.view(-1, 3), residual.view(-1, 3), w)

    def ours(x, r, w):
        hidden, residual = x * 1, r * 1
        compiled(hidden, residual, w)
        return hidden * residual

    def own(x, r, w):
        residual = normed(x + r, w) + x + r
        return normed(residual, w) * residual

    for frozen in ((), (0, 1)):
        assert_same(outcome(torch, ours, frozen), outcome(torch, own, frozen))


@pytest.mark.parametrize("how", ["eager", "torch.ops", "func", "compile"])
@pytest.mark.parametrize("frozen", [(), (0, 1)])
def test_torch_writes_views_of_one_tensor(training, torch, how, frozen):
    ops = torch.ops.training if how == "torch.ops" else training

    def ours(x, r, w):
        base = torch.stack([x, r, x * r])
        earlier = base[:2]
        ops.add_norm(base[0], base[1], w)
        return base * base + earlier.sum()

    def own(x, r, w):
        base = torch.stack([normed(x + r, w), x + r, x * r])
        return base * base + base[:2].sum()

    if how == "func":
        argnums = tuple({0, 1, 2} - {*frozen})
        arrays = leaves_of(torch, range(3))
        assert_same(*(torch.func.jacrev(f, argnums)(*arrays) for f in (ours, own)))
        return
    if how == "compile":
        torch._dynamo.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_same(outcome(torch, ours, frozen), outcome(torch, own, frozen))


def test_torch_func_maps_and_nests(training, torch):
    func = torch.func
    x, r, w = leaves_of(torch, range(3))

    def both(transform):
        ours = transform(lambda *args: with_a_result(training, *args).sum())
        own = transform(lambda *args: own_with_a_result(*args).sum())
        assert_same([ours(x, r, w)], [own(x, r, w)])

    both(lambda loss: func.vmap(func.grad(loss, 2), (0, 0, None)))
    both(lambda loss: func.grad(lambda *args: func.vmap(loss, (0, 0, None))(*args).sum(), 2))
    both(lambda loss: func.jacrev(func.grad(loss, 2), 0))


def test_torch_func_refuses_to_write_a_captured_tensor(training, torch):
    x, _, w = leaves_of(torch, range(3))
    whole = torch.func.grad(lambda w: training.grow(x, w).sum())
    of_a_row = torch.func.grad(lambda w: training.grow(x[0], w))
    refused(lambda: whole(w), "grow: 'x'", "from outside the function")
    refused(lambda: of_a_row(w), "grow: 'x'", "from outside the function")
    np.testing.assert_array_equal(x, X)


def test_a_second_derivative(training, framework):
    grad = framework.autograd.grad if framework.__name__ == "torch" else framework.grad

    def penalty(model):
        def function(x, r, w):
            slopes = grad(model(x * 0.1, r, w).sum(), [x, w], create_graph=True)
            return slopes[0] * slopes[1]

        return function

    got = outcome(framework, penalty(lambda *args: with_a_result(training, *args)))
    assert_same(got, outcome(framework, penalty(own_with_a_result)))


def test_a_frozen_weight_gets_no_gradient_made(training, framework):
    training.gradients_made()
    outcome(framework, lambda *args: one_used(training, *args), frozen=(2,))
    outcome(framework, lambda *args: one_used(training, *args), frozen=(0, 1))
    assert training.gradients_made() == 34


def test_a_leaf_is_refused_before_it_is_written(training, framework):
    x, r, w = leaves_of(framework)
    hidden = x * 1
    refused(lambda: training.add_norm(hidden, r, w), "add_norm: 'residual'", "a leaf", "clone()")
    np.testing.assert_array_equal(hidden.detach().numpy(), X)
    refused(lambda: training.grow(hidden, out=w.detach()[:2] * 1), "when out= is given")
    with framework.no_grad():
        training.add_norm(x, r, w)
    assert r.is_leaf
    np.testing.assert_array_equal(r.detach().numpy(), X + R)


def test_torch_refuses_the_views_that_it_refuses_itself(training, torch):
    x, _, w = leaves_of(torch)
    with torch.no_grad():
        unrecorded = torch.ones(2, 3)[0]
    for view in (x[0], (x * 1).unbind()[0], unrecorded):
        with pytest.raises(RuntimeError, match=r"in-?place"):
            view.add_(w)
        for grow in (training.grow, torch.ops.training.grow):
            refused(lambda grow=grow, view=view: grow(view, w), "grow: 'x'", "cannot be a view")


def test_what_another_node_has_saved_is_seen_to_change(training, framework):
    x, r, w = leaves_of(framework)
    hidden = x * 1
    square = hidden * hidden
    training.add_norm(hidden, r * 1, w)
    with pytest.raises(Exception, match="modified by an inplace operation"):
        square.sum().backward()


def test_a_saved_argument_that_the_op_overwrites_is_seen_to_change(training, framework):
    x, _, w = leaves_of(framework)
    hidden = w * 1
    training.add_norm(hidden, x[0] * 1, hidden)
    with pytest.raises(Exception, match="modified by an inplace operation"):
        hidden.sum().backward()


def test_state_has_no_gradient_either_way(training, framework):
    _, _, w = leaves_of(framework)
    seen = w.detach() * 0
    calls = framework.zeros([1], dtype=framework.int32)
    errors = (opwright.GradientError, OSError)  # Paddle's own, around ours
    for _ in range(2):
        training.tally(w, seen.detach(), calls).sum().backward()
    assert (seen.tolist(), calls.tolist(), w.grad.tolist()) == ((2 * W).tolist(), [2], [6] * 3)
    training.tally(w, seen, calls)
    with pytest.raises(errors, match="reached the argument 'seen', and tally_grad takes no"):
        seen.sum().backward()
    with pytest.raises(errors, match="'seen' needs a gradient, and tally_grad returns no"):
        training.tally(w, seen, calls).sum().backward()


def test_a_written_tensor_is_freed_with_its_graph(training, framework):
    _, _, w = leaves_of(framework)
    gc.disable()
    try:
        weight = w * 1
        saved = weakref.ref(weight)
        hidden = w * 1
        training.add_norm(hidden, w * 1, weight)
        del weight, hidden
        assert saved() is None
    finally:
        gc.enable()


def test_recomputation(training, framework):
    if framework.__name__ == "torch":
        from torch.utils.checkpoint import checkpoint
    else:
        from paddle.distributed.fleet.utils import recompute as checkpoint

    def model(*args):
        return layers(training, *args)

    got = outcome(framework, lambda *args: checkpoint(model, *args, use_reentrant=False))
    assert_same(got, outcome(framework, own_layers))


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_paddle_to_static(training, paddle, name, full_graph):
    ours, own = MODELS[name]

    def model(x, r, w):
        return ours(training, x, r, w)

    for frozen in ((), (0, 1)):
        static = paddle.jit.to_static(model, full_graph=full_graph)
        assert_same(outcome(paddle, static, frozen), outcome(paddle, own, frozen))


def test_a_paddle_graph_keeps_the_old_value_for_earlier_gradients(training, paddle):
    def model(x, r, w):
        grown = (x * 0.1).exp()
        before = grown * r
        total = training.grow(grown, w)
        (slope,) = paddle.grad((before * grown).sum() + total.sum(), [w], create_graph=True)
        return slope

    def own(x, r, w):
        old = (x * 0.1).exp()
        return ((old * r + 1) * (old + w).exp()).sum(0)

    assert_same(outcome(paddle, paddle.jit.to_static(model, full_graph=True)), outcome(paddle, own))


def test_a_paddle_graph_refuses_a_write_that_it_would_lose(training, paddle):
    def an_input(x, r, w):
        return training.grow(x.reshape([6])[:3], w)

    def through_a_view(x, r, w):
        base = x * 1
        training.grow(base[0], w)
        return base * 1

    def through_a_container(x, r, w):
        held = [x * 1, r]
        training.grow(held[0], w)
        return paddle.stack(held)

    def in_a_branch(x, r, w):
        hidden = x * 1
        if r.sum() > 0:
            training.grow(hidden, w)
        return hidden * 1

    def state(x, r, w):
        seen = w.detach() * 0
        training.tally(w * 1, seen, paddle.zeros([1], "int32"))
        return seen

    for model, message in (
        (an_input, r"grow: 'x' is written .* an input or a parameter"),
        (through_a_view, r"grow: 'x' is written .* read through a view"),
        (through_a_container, r"grow: 'x' is written .* a container"),
        (in_a_branch, r"grow: 'x' is written .* another branch"),
        (state, "reached the argument 'seen', and tally_grad takes no"),
    ):
        with pytest.raises(Exception, match=message):
            outcome(paddle, paddle.jit.to_static(model, full_graph=True))


def test_paddle_static_mode_refuses_what_only_to_static_can_follow(training, paddle):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [3])
            x.stop_gradient = False
            refused(lambda: training.grow(x * 1), "grow: 'x'", "outside to_static")
    finally:
        paddle.disable_static()
