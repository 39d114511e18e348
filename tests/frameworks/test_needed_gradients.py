"""`if needed`: a gradient op makes only the results that the backward pass asks for."""

import itertools

import numpy as np
import pytest
from support import python

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.array([[0.5, -1, 2], [1.5, 0.25, -2]], "float32")
W = np.array([2, 3, -1], "float32")
GRADIENTS = (2 * W * X, (X**2).sum(0), W * 0 + 2)  # of the sum of quadratic(X, W, W)
SUBSETS = [subset for size in (1, 2, 3) for subset in itertools.combinations(range(3), size)]


def check(training, subset, gradients):
    assert training.gradients_made() == sum(1 << number for number in subset)
    for number, gradient in zip(subset, gradients, strict=True):
        np.testing.assert_allclose(gradient.numpy(), GRADIENTS[number], rtol=1e-6)


@pytest.fixture(autouse=True)
def _nothing_made(training):
    training.gradients_made()


def torch_leaves(torch, subset=range(3)):
    return [torch.tensor(a, requires_grad=i in subset) for i, a in enumerate((X, W, W))]


def paddle_leaves(paddle, subset=range(3)):
    return [paddle.to_tensor(a, stop_gradient=i not in subset) for i, a in enumerate((X, W, W))]


@pytest.mark.parametrize("how", ["eager", "torch.ops", "compile", "export"])
def test_torch_skips_what_is_frozen(training, torch, how):
    class Model(torch.nn.Module):
        def forward(self, x, weight, bias):
            return training.quadratic(x, weight, bias)

    torch._dynamo.reset()
    function = {
        "eager": lambda: training.quadratic,
        "torch.ops": lambda: torch.ops.training.quadratic,
        "compile": lambda: torch.compile(Model(), fullgraph=True, backend="aot_eager"),
        "export": lambda: torch.export.export(Model(), (*torch_leaves(torch, ()),)).module(),
    }[how]()
    for subset in SUBSETS:
        leaves = torch_leaves(torch, subset)
        function(*leaves).sum().backward()
        check(training, subset, [leaves[number].grad for number in subset])


@pytest.mark.parametrize("are_leaves", [True, False])
def test_torch_skips_what_a_pass_does_not_ask_for(training, torch, are_leaves):
    for subset in SUBSETS:
        leaves = torch_leaves(torch)
        args = leaves if are_leaves else [leaf * 1 for leaf in leaves]
        loss = training.quadratic(*args).sum()
        wanted = [args[number] for number in subset]
        check(training, subset, torch.autograd.grad(loss, wanted, retain_graph=True))
        loss.backward(inputs=[leaves[number] for number in subset])
        check(training, subset, [leaves[number].grad for number in subset])


def test_torch_func_skips_the_other_arguments(training, torch):
    def loss(*args):
        return training.quadratic(*args).sum()

    for subset in SUBSETS:
        check(training, subset, torch.func.grad(loss, subset)(*torch_leaves(torch, ())))
    x, weight, _ = torch_leaves(torch, ())
    rows = torch.func.vmap(torch.func.grad(loss), (0, None))(x, weight)
    np.testing.assert_allclose(rows, GRADIENTS[0])
    assert set(str(training.gradients_made())) == {"1"}


@pytest.mark.parametrize("subset", SUBSETS)
def test_torch_differentiates_a_gradient_with_absent_results(training, torch, subset):
    leaves = [leaf.double() for leaf in torch_leaves(torch, subset)]
    assert torch.autograd.gradgradcheck(training.quadratic, leaves)


@pytest.mark.parametrize("how", ["eager", "sot", "full_graph"])
def test_paddle_skips_what_is_frozen(training, paddle, how):
    def model(x, weight, bias):
        return training.quadratic(x * 1, weight, bias).sum()

    for subset in SUBSETS if how == "eager" else [(0,), (1, 2), (0, 1, 2)]:
        leaves = paddle_leaves(paddle, subset)
        static = paddle.jit.to_static(model, full_graph=how == "full_graph")
        (model if how == "eager" else static)(*leaves).backward()
        check(training, subset, [leaves[number].grad for number in subset])


@pytest.mark.parametrize("are_leaves", [True, False])
def test_paddle_grad_skips_what_it_does_not_ask_for(training, paddle, are_leaves):
    leaves = paddle_leaves(paddle)
    args = leaves if are_leaves else [leaf * 1 for leaf in leaves]
    loss = training.quadratic(*args).sum()
    for subset in SUBSETS:
        wanted = [args[number] for number in subset]
        check(training, subset, paddle.grad(loss, wanted, retain_graph=True))
    loss.backward()
    check(training, range(3), [leaf.grad for leaf in leaves])


def test_paddle_grad_needs_no_gradient_that_it_does_not_ask_for(slopes, paddle):
    x, scale, _ = paddle_leaves(paddle)
    (got,) = paddle.grad(slopes.affine(x, scale)[0].sum(), [x])
    np.testing.assert_array_equal(got.numpy(), X * 0 + W)


@pytest.mark.parametrize("is_static", [False, True])
def test_paddle_differentiates_a_gradient_with_absent_results(training, paddle, is_static):
    def penalty(x, weight, bias):
        loss = training.quadratic(x, weight, bias).sum()
        # A static graph prunes nothing from an op by itself.
        unwanted = [weight, bias] if is_static else None
        (slope,) = paddle.grad(loss, [x], create_graph=True, no_grad_vars=unwanted)
        return (slope * slope).sum()

    x, weight, bias = paddle_leaves(paddle)
    function = paddle.jit.to_static(penalty, full_graph=True) if is_static else penalty
    function(x, weight, bias).backward()
    assert training.gradients_made() == 1
    np.testing.assert_allclose(x.grad.numpy(), 8 * W**2 * X)
    np.testing.assert_allclose(weight.grad.numpy(), (8 * W * X**2).sum(0))


def test_a_saved_paddle_model_trains_in_another_process(training, training_site, paddle, tmp_path):
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.weight = self.create_parameter([3])
            self.weight.set_value(W)

        def forward(self, x):
            hidden = training.quadratic(x, self.weight)
            residual = x + 1
            training.add_norm(hidden, residual, self.weight)
            return hidden * residual

    model = Model()
    model(paddle.to_tensor(X)).sum().backward()
    spec = paddle.static.InputSpec([None, 3], stop_gradient=True)
    paddle.jit.save(model, str(tmp_path / "model"), [spec])
    code = f"""
        import numpy, paddle, training.ops
        model = paddle.jit.load("{tmp_path}/model")
        model.train()
        model(paddle.to_tensor({X.tolist()})).sum().backward()
        (weight,) = model.parameters()
        numpy.testing.assert_allclose(weight.grad.numpy(), {model.weight.grad.tolist()}, rtol=1e-5)
        print("made", training.ops.gradients_made())
    """
    assert "made 52" in python(code, training_site)
