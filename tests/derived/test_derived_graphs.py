"""Derived gradients in each framework, eagerly and compiled."""

import numpy as np
import pytest
import torch
import twins
from against_torch import as_pure
from calls import calls
from torch.utils._pytree import tree_map_only

CALLS = calls()
SOME = ["norm", "norm with a bias", "softmax", "blend", "lookup", "best", "join"]
WRITING = ["add_norm", "rotate"]


def loss_of(function):
    return lambda *inputs: sum((output**3).sum() for output in function(*inputs))


def pure(ops, name):
    op, args, written, frozen = CALLS[name]
    return as_pure(getattr(ops, op), args, written, frozen)


def torchs_gradients(name):
    function, inputs = pure(twins, name)
    return torch.func.grad(loss_of(function), tuple(range(len(inputs))))(*inputs)


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs.numpy(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "aot_eager") for name in SOME + WRITING), ("norm", "inductor")]
)
def test_torch_compile(derived, name, backend):
    torch.compiler.reset()
    function, inputs = pure(derived, name)
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    loss = torch.compile(loss_of(function), backend=backend, fullgraph=True, dynamic=True)
    assert_close(torch.autograd.grad(loss(*inputs), inputs), torchs_gradients(name))


@pytest.mark.parametrize("name", ["norm alone", "softmax with ties", "add_norm"])
def test_torchs_jacobians_and_hessians(derived, name):
    (ours, inputs), (theirs, _) = pure(derived, name), pure(twins, name)
    torch.testing.assert_close(torch.func.jacfwd(ours)(*inputs), torch.func.jacfwd(theirs)(*inputs))
    got, want = (torch.func.hessian(loss_of(function))(*inputs) for function in (ours, theirs))
    torch.testing.assert_close(got, want)


def converted_loss(derived, name, convert, call):
    """The loss and its inputs, in another framework. `call` returns the written tensors too."""
    op, args, written, frozen = CALLS[name]
    flat, structure = torch.utils._pytree.tree_flatten(list(args))
    floating = [torch.is_tensor(leaf) and leaf.is_floating_point() for leaf in flat]
    places = [place for place in range(len(flat)) if floating[place] and place not in frozen]
    flat = tree_map_only(torch.Tensor, lambda tensor: convert(tensor.numpy()), flat)

    def loss(*inputs):
        own = [dict(zip(places, inputs, strict=True)).get(p, leaf) for p, leaf in enumerate(flat)]
        outputs = call(getattr(derived, op), structure.unflatten(own), written)
        outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
        return sum((output**3).sum() for output in outputs if "float" in str(output.dtype))

    return loss, [flat[place] for place in places]


@pytest.mark.parametrize("name", SOME + WRITING)
def test_jax(derived, jax, name):
    with jax.enable_x64():
        loss, inputs = converted_loss(derived, name, jax.numpy.asarray, lambda f, args, _: f(*args))
        gradients = jax.grad(loss, tuple(range(len(inputs))))
        assert_close(gradients(*inputs), torchs_gradients(name))
        assert_close(jax.jit(gradients)(*inputs), torchs_gradients(name))
        function, tensors = pure(twins, name)
        want = torch.func.hessian(loss_of(function))(*tensors)
        assert_close([jax.jit(jax.hessian(loss))(*inputs)], [want])


@pytest.mark.parametrize("name", SOME + WRITING)
def test_paddle(derived, paddle, name):
    def call(function, args, written):
        args = [arg.clone() if place in written else arg for place, arg in enumerate(args)]
        results = function(*args)
        return [args[place] for place in written] or results

    loss, inputs = converted_loss(derived, name, paddle.to_tensor, call)
    for tensor in inputs:
        tensor.stop_gradient = False
    assert_close(paddle.grad(loss(*inputs), inputs), torchs_gradients(name))


def test_paddles_second_order(derived, paddle):
    x = paddle.to_tensor(CALLS["softmax"].args[0].numpy(), stop_gradient=False)
    (first,) = paddle.grad((derived.softmax(x) ** 3).sum(), x, create_graph=True)
    gradient = torch.func.grad(lambda x: (twins.softmax(x) ** 3).sum())
    want = torch.func.grad(lambda x: gradient(x).square().sum())(*CALLS["softmax"].args)
    assert_close(paddle.grad(first.square().sum(), x), [want])


@pytest.mark.parametrize("full_graph", [True, False])
def test_paddles_graphs(derived, paddle, full_graph):
    def loss(ops, x, residual, weight):
        x = ops.norm(x, None, weight)
        residual = ops.softmax(residual) * 1
        ops.add_norm(x, residual, weight)
        return (x**3).sum() + (residual**3).sum()

    tensors = CALLS["add_norm"].args
    inputs = [paddle.to_tensor(tensor.numpy(), stop_gradient=False) for tensor in tensors]
    paddle.jit.to_static(loss, full_graph=full_graph)(derived, *inputs).backward()
    want = torch.func.grad(loss, (1, 2, 3))(twins, *tensors)
    assert_close([tensor.grad for tensor in inputs], want)


def test_jacobians_of_an_op_that_takes_a_list(derived):
    ours, theirs = (lambda x, ops=ops: ops.join([x, 2 * x]) for ops in (derived, twins))
    x = torch.randn(2, 3, dtype=torch.float64)
    for transform in (torch.func.jacfwd, torch.func.hessian):
        torch.testing.assert_close(transform(ours)(x), transform(theirs)(x))
