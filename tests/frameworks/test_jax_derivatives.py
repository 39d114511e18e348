"""Forward mode, `if needed` and the derivatives of `mut` arguments, held to JAX's own."""

import importlib
import sys

import numpy as np
import pytest
from support import TESTS

from opwright import GradientError
from opwright.frameworks.common.releases import release_of

X = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)
WEIGHT = np.array([0.5, -1, 2], "float32")
BIAS = np.array([0.25, 0.5, -1], "float32")


@pytest.fixture(scope="module")
def ops(site_of):
    sys.path.append(str(site_of(TESTS / "projects/training")))
    return importlib.import_module("training.ops")


@pytest.fixture
def jnp(jax):
    return jax.numpy


@pytest.fixture
def assert_same(jax):
    def check(got, want):
        assert jax.tree.structure(got) == jax.tree.structure(want)
        for ours, own in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
            assert ours.shape == own.shape
            np.testing.assert_allclose(ours, own, rtol=1e-4, atol=1e-5)

    return check


def quadratic(x, weight, bias=0):
    return weight * x**2 + bias


def add_norm(x, residual, weight):
    total = x + residual
    return total / ((total**2).mean(-1, keepdims=True) + 1e-2) ** 0.5 * weight, total


def inside(jax, name, op):
    """A function of (x, weight) that calls `op` within one of JAX's constructs."""
    spec = jax.sharding.PartitionSpec

    def plain(x, weight):
        return op(x + 1, weight * weight, weight) * x

    def scanned(x, weight):
        return jax.lax.scan(lambda carry, row: (plain(row, carry), carry), weight, x)[0]

    def branched(x, weight):
        return jax.lax.cond(x[0, 0] < 0, plain, lambda x, _: x, x, weight)

    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["rows"])
    in_specs = (spec("rows"), spec())
    return {
        "plain": plain,
        "vmap": jax.vmap(plain, (0, None)),
        "vmap of weights": lambda x, weight: jax.vmap(plain)(x, x * weight),
        "scan": scanned,
        "cond": branched,
        "checkpoint": jax.checkpoint(plain),
        "shard_map": jax.shard_map(plain, mesh=mesh, in_specs=in_specs, out_specs=spec("rows")),
    }[name]


def derivative(jax, name, function):
    both = (0, 1)

    def linearized(*args):
        out, apply = jax.linearize(function, *args)
        return apply(*args), jax.linear_transpose(apply, *args)(out)

    first = {
        "jvp": lambda *args: jax.jvp(function, args, args),
        "linearize": linearized,
        "jacfwd": jax.jacfwd(function, both),
        "jacrev": jax.jacrev(function, both),
    }
    if name in first:
        return first[name]
    outer, inner = name.split(" of ")
    return getattr(jax, outer)(first[inner], both)


CONSTRUCTS = ["plain", "vmap", "vmap of weights", "scan", "cond", "checkpoint", "shard_map"]
SECOND_ORDER = ["jacfwd of jacrev", "jacfwd of jacfwd", "jacrev of jacfwd", "jacrev of jacrev"]


@pytest.mark.parametrize("construct", CONSTRUCTS)
@pytest.mark.parametrize(
    "names",
    [
        pytest.param(["linearize", "jacfwd of jacrev"], id="some"),
        pytest.param(["jvp", "jacfwd", "jacrev", *SECOND_ORDER], id="all", marks=pytest.mark.slow),
    ],
)
def test_both_modes_to_the_second_order(ops, jax, assert_same, construct, names):
    def derivatives(op):
        function = inside(jax, construct, op)
        return jax.jit(lambda *args: {n: derivative(jax, n, function)(*args) for n in names})

    assert_same(derivatives(ops.quadratic)(X, WEIGHT), derivatives(quadratic)(X, WEIGHT))


@pytest.mark.parametrize("name", ["jvp", "linearize", "jacfwd", *SECOND_ORDER])
def test_without_jit(ops, jax, jnp, assert_same, name):
    args = jnp.asarray(X), jnp.asarray(WEIGHT)
    got, want = (derivative(jax, name, op)(*args) for op in (ops.quadratic, quadratic))
    assert_same(got, want)


def test_a_jvp_that_takes_results_and_zeros_for_absent_tangents(ops, jax, jnp, assert_same):
    def own(x):
        return jnp.sin(x), jnp.cos(x), -x

    assert_same(jax.jacfwd(lambda x: ops.sincos(x, True))(X), jax.jacfwd(own)(X))
    assert jax.jvp(ops.sincos, [X], [X])[1][2] is None
    assert_same(jax.jacfwd(ops.add_norm, 2)(X, X, WEIGHT), jax.jacfwd(add_norm, 2)(X, X, WEIGHT))


def test_a_rule_of_the_users_own_may_call_the_jvp(ops, jax, assert_same):
    """JAX then maps the linear part before it transposes it."""

    def gradients(op):
        wrapped = jax.custom_jvp(lambda x, weight: op(x, weight))
        wrapped.defjvp(lambda args, tangents: jax.jvp(op, args, tangents))
        return jax.jacrev(jax.vmap(wrapped, (0, None)), (0, 1))(X, WEIGHT)

    assert_same(gradients(ops.quadratic), gradients(quadratic))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("wrt", "made"), [(0, 1), (1, 2), (2, 4), ((0, 2), 5), ((0, 1, 2), 7)])
def test_only_the_gradients_of_perturbed_arguments_are_made(
    ops, jax, assert_same, compiled, wrt, made
):
    def gradients(op):
        function = jax.grad(lambda *args: op(*args).sum(), wrt)
        return (jax.jit(function) if compiled else function)(*map(jax.numpy.asarray, args))

    args = X, WEIGHT, BIAS
    ops.gradients_made()
    assert_same(gradients(ops.quadratic), gradients(quadratic))
    assert ops.gradients_made() == made


def test_vmap_makes_one_call_if_the_weight_is_frozen(ops, jax):
    ops.gradients_made()
    jax.vmap(jax.grad(lambda x: ops.quadratic(x, WEIGHT).sum()))(X).block_until_ready()
    assert ops.gradients_made() == 1


def test_reverse_mode_runs_and_saves_nothing_of_the_jvp_op(site_of, jax, jnp):
    sys.path.append(str(site_of(TESTS / "projects/derivatives")))
    exp = importlib.import_module("derivatives").exp
    x = jnp.asarray(X)
    text = jax.jit(jax.grad(lambda x: exp(x).sum())).lower(x).as_text()
    assert ("exp_grad" in text, "exp_jvp" in text) == (True, False)
    np.testing.assert_allclose(jax.jvp(exp, [x], [x])[1], X * np.exp(X), rtol=1e-6)
    if release_of(jax.__version__) >= (0, 10):
        out, pull_back = jax.vjp(lambda x: exp(x + 1), x)
        assert [saved.tolist() for saved in jax.tree.leaves(pull_back)] == [out.tolist()]


@pytest.mark.parametrize("name", ["jacfwd", "jacrev"])
def test_mut_arguments(ops, jax, jnp, assert_same, name):
    def jacobians(function, *args):
        return jax.jit(getattr(jax, name)(function, range(len(args))))(*args)

    def twice(op):
        return lambda x, residual, weight: op(*op(x, residual, weight), weight)

    args = X, X[::-1] + 1, WEIGHT
    assert_same(jacobians(twice(ops.add_norm), *args), jacobians(twice(add_norm), *args))
    got = jacobians(lambda a, b: ops.double_each([a, b, a]), WEIGHT, BIAS)
    assert_same(got, jacobians(lambda a, b: [2 * a, 2 * b, 2 * a], WEIGHT, BIAS))


@pytest.mark.parametrize("name", ["jacrev", "jacfwd of jacrev", "jacrev of jacrev"])
def test_a_saved_mut_argument_is_its_new_value(ops, jax, jnp, assert_same, name):
    def grow(x, shift):
        return jnp.exp(x + shift), jnp.exp(x + shift).sum(-1)

    got, want = (jax.jit(derivative(jax, name, op))(X, BIAS) for op in (ops.grow, grow))
    assert_same(got, want)


def test_state_without_a_gradient(ops, jax, jnp):
    def tally(x, seen):
        return ops.tally(x, seen, jnp.zeros(1, "int32"))

    assert jax.grad(lambda x: tally(x, BIAS)[2].sum())(WEIGHT).tolist() == [3, 3, 3]
    with pytest.raises(GradientError, match="reached the argument 'seen', and tally_grad takes no"):
        jax.grad(lambda x: tally(x, BIAS)[0].sum())(WEIGHT)
    with pytest.raises(GradientError, match="'seen' needs a gradient, and tally_grad returns no"):
        jax.grad(lambda seen: tally(WEIGHT, seen)[2].sum())(BIAS)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mode_that_is_not_declared_raises(ops, slopes, zoo, jax, compiled):
    def refused(transform, function, message):
        derived = transform(function)
        with pytest.raises(GradientError, match=message):
            (jax.jit(derived) if compiled else derived)(jax.numpy.asarray(WEIGHT))

    refused(jax.jacfwd, slopes.cube, r"slopes\.ops\.cube declares no 'jvp', so 'x' has no tangent")
    refused(jax.jacfwd, zoo.twice, "twice declares no 'jvp'")
    refused(jax.jacfwd, lambda x: zoo.axpy(BIAS, x), "writes in place and declares no 'jvp'")
    refused(jax.jacrev, lambda x: ops.lopsided(x, BIAS), "lopsided declares no 'backward'")
    refused(jax.hessian, lambda x: ops.sincos(x)[0], "sincos_grad declares no 'jvp'")
    refused(jax.jacfwd, lambda x: ops.lopsided(BIAS, x), "lopsided_jvp takes no 'scale_tangent'")
    refused(jax.jacfwd, lambda x: ops.lopsided(x, BIAS, True), "returns no 'square_tangent'")


def test_under_jit_a_tangent_that_nothing_reads_is_no_error(ops, jax):
    jacobian = jax.jit(jax.jacfwd(lambda x: ops.lopsided(x, BIAS, True)[0]))(WEIGHT)
    np.testing.assert_array_equal(jacobian, np.diag(BIAS))
