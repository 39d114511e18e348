"""Sharded JAX arrays, on two CPU devices and on six."""

import contextlib
import importlib
import re
import sys

import numpy as np
import pytest
from support import TESTS, python

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 6, 2))
GAIN = RNG.normal(size=6)
BIAS = RNG.normal(size=2)
COLLECTIVE = re.compile(r"\b(all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\b")


@pytest.fixture(scope="module")
def shards_site(site_of):
    return site_of(TESTS / "projects/shards")


@pytest.fixture(scope="module")
def shards(shards_site):
    sys.path.append(str(shards_site))
    return importlib.import_module("shards")


@pytest.fixture(autouse=True)
def x64(jax):
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture(params=["Auto", "Auto, with the mesh set", "Explicit"])
def put(request, jax):
    """put(array, *spec) shards an array over the one axis "devices"."""
    kind = getattr(jax.sharding.AxisType, request.param.partition(",")[0])
    mesh = jax.make_mesh((2,), ("devices",), (kind,), devices=jax.devices("cpu"))

    def put(array, *spec):
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
        return jax.device_put(array, sharding)

    using = jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh
    with contextlib.nullcontext() if request.param == "Auto" else using(mesh):
        yield put


def heads(x, gain, bias):
    return gain[:, None] * x * x + bias


def collectives(jax, function, *args):
    return set(COLLECTIVE.findall(jax.jit(function).lower(*args).compile().as_text()))


def part_shape(array):
    return array.addressable_data(0).shape


def assert_same(jax, got, want):
    for ours, own in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(ours, own, rtol=1e-12, atol=1e-12)


def derivatives(jax, op):
    """The value, the tangent, the gradients, and theirs."""
    every = (0, 1, 2)
    gradients = jax.grad(lambda *args: (op(*args) ** 2).sum(), every)
    second = jax.grad(lambda *args: sum((part**2).sum() for part in gradients(*args)), every)
    return lambda *args: (jax.jvp(op, args, args), gradients(*args), second(*args))


@pytest.mark.parametrize(
    ("x_spec", "gain_spec", "part"),
    [(["devices"], [], (2, 6, 2)), ([None, "devices"], ["devices"], (4, 3, 2))],
)
def test_a_split_call_makes_no_collective(shards, jax, put, x_spec, gain_spec, part):
    args = put(X, *x_spec), put(GAIN, *gain_spec), put(BIAS)
    for function in (shards.heads, jax.jit(shards.heads)):
        assert part_shape(function(*args)) == part
        assert_same(jax, function(*args), heads(X, GAIN, BIAS))
    assert collectives(jax, shards.heads, *args) == set()
    assert collectives(jax, lambda *args: jax.jvp(shards.heads, args, args), *args) == set()
    gradients = jax.grad(lambda *args: shards.heads(*args).sum(), (0, 1, 2))
    assert collectives(jax, gradients, *args) == {"all-reduce"}
    assert part_shape(gradients(*args)[0]) == part


@pytest.mark.parametrize("put", ["Auto", "Explicit"], indirect=True)
@pytest.mark.parametrize(
    "specs",
    [
        (["devices"], [], []),
        ([None, "devices"], [], []),
        ([None, None, "devices"], [], ["devices"]),
        (["devices"], ["devices"], ["devices"]),
        ([], ["devices"], []),
        ([], [], []),
    ],
    ids=str,
)
def test_every_placement_gives_the_unsharded_derivatives(shards, jax, put, specs):
    args = [put(array, *spec) for array, spec in zip((X, GAIN, BIAS), specs, strict=True)]
    want = jax.jit(derivatives(jax, heads))(X, GAIN, BIAS)
    assert_same(jax, jax.jit(derivatives(jax, shards.heads))(*args), want)


@pytest.mark.parametrize("put", ["Auto", "Explicit"], indirect=True)
def test_eager_derivatives(shards, jax, put):
    got = derivatives(jax, shards.heads)(put(X, "devices"), put(GAIN), BIAS)
    assert_same(jax, got, jax.jit(derivatives(jax, heads))(X, GAIN, BIAS))


def test_a_shape_attribute_becomes_the_parts_own(shards, jax, put):
    gradient = jax.grad(lambda x: (shards.row_sums(x, 3) ** 2).sum())
    x = put(X[0], "devices")
    assert_same(jax, gradient(x), 18 * X[0].sum(1, keepdims=True) * np.ones(2))
    assert collectives(jax, gradient, x) == set()


def test_an_op_that_cannot_be_split_is_gathered(shards, jax, put):
    value, gradient = jax.jit(jax.value_and_grad(shards.mean))(put(X, "devices"))
    assert_same(jax, [value, gradient], [X.mean(), np.full(X.shape, 1 / X.size)])


@pytest.mark.parametrize(("rows", "is_split"), [(4, True), (6, False)])
def test_mut_arguments_lists_and_a_part_that_the_op_refuses(shards, jax, put, rows, is_split):
    def add(total, term):
        return shards.add_to(total, [term, term], rows)

    array = X[0, :rows]
    total = put(array, "devices")
    assert_same(jax, [add(total, total), total], [3 * array, array])
    assert (collectives(jax, add, total, total) == set()) == is_split


def test_a_gradient_is_not_split_into_parts_that_the_forward_op_refuses(shards, jax, put):
    def gradient(x, flowing):
        _, pull_back = jax.vjp(shards.swap_pairs, x)
        return pull_back(flowing)

    x = put(GAIN, "devices")
    got = jax.jit(shards.swap_pairs_grad)(x), *jax.jit(gradient)(x, shards.swap_pairs(x))
    assert_same(jax, list(got), [GAIN[[1, 0, 3, 2, 5, 4]], GAIN])


def test_vmap_and_scan(shards, jax, put):
    def model(op):
        def loss(x, gain):
            mapped = jax.vmap(op, (0, None, None))(x, gain, BIAS)
            out, _ = jax.lax.scan(lambda x, _: (op(x, gain, BIAS) / 9, None), mapped, length=2)
            return out.sum()

        each_case = jax.vmap(jax.grad(lambda x, gain: op(x, gain, BIAS).sum(), 1), (0, None))
        return jax.jit(lambda *args: (jax.grad(loss, (0, 1))(*args), each_case(*args)))

    x = put(X, "devices")
    assert_same(jax, model(shards.heads)(x, GAIN), model(heads)(X, GAIN))
    assert collectives(jax, jax.vmap(shards.heads, (0, None)), x, put(GAIN)) == set()


def test_vmap_folds_its_batch_into_a_split_size(shards, jax, put):
    def add(total, term):
        return shards.add_to(total, [term], 6)

    gradient = jax.grad(lambda x: shards.row_sums(x, 3).sum())
    for function, want in [
        (jax.vmap(shards.row_sums), X.sum(2)),
        (jax.vmap(gradient), np.full(X.shape, 3)),
        (jax.vmap(lambda term: add(X[0], term)), X[0] + X),
    ]:
        x = put(X, "devices")
        assert_same(jax, jax.jit(function)(x), want)
        assert "while" not in jax.jit(function).lower(x).as_text()
    assert_same(jax, jax.vmap(shards.row_sums)(put(X, None, "devices")), X.sum(2))


def test_vmap_does_not_mix_the_cases_of_a_means_gradient(shards, jax):
    assert_same(jax, jax.vmap(jax.grad(shards.mean))(X), np.full(X.shape, 1 / X[0].size))


def test_an_exported_function(shards, jax, put):
    importlib.import_module("jax.export")
    checks = [jax.export.DisabledSafetyCheck.custom_call("opwright")]
    args = put(X, "devices"), put(GAIN), put(BIAS)
    exported = jax.export.export(jax.jit(shards.heads), disabled_checks=checks)(*args)
    assert_same(jax, exported.call(*args), heads(X, GAIN, BIAS))


def test_the_persistent_cache_tells_split_calls_apart(shards_site, jax, tmp_path):
    code = """
        import jax, numpy as np, shards
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_compilation_cache_dir", "cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["rows"])
        rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
        x = jax.device_put(np.ones((2, 3)), rows)
        jax.monitoring.register_event_listener(
            lambda event, **_: event.endswith("cache_hits") and print("hit")
        )
        for factor in (1, 2):
            print(np.asarray(shards.row_sums(x, factor))[1])
    """
    first, second = (python(code, shards_site, cwd=tmp_path).split() for _ in range(2))
    assert (first, second) == (["3.0", "6.0"], ["hit", "3.0", "hit", "6.0"])


def test_meshes_of_two_axes(shards_site, jax):
    code = """
        import itertools, jax, numpy as np, shards
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 6)
        jax.config.update("jax_enable_x64", True)
        rng = np.random.default_rng(0)
        x, gain, bias = (rng.normal(size=shape) for shape in ((6, 6, 2), 6, 2))
        out = gain[:, None] * x * x + bias
        want = [2 * gain[:, None] * x, (x * x).sum((0, 2)), np.full(2, 36.0)]
        gradients = jax.jit(jax.grad(lambda *args: shards.heads(*args).sum(), (0, 1, 2)))
        kinds = itertools.combinations_with_replacement([AxisType.Auto, AxisType.Explicit], 2)
        for kind, spec in itertools.product(kinds, [P("a", "b"), P("b", "a"), P(("b", "a"), None)]):
            mesh = jax.make_mesh((3, 2), ("a", "b"), kind, devices=jax.devices("cpu"))
            specs = spec, P(spec[1]), P()
            args = jax.device_put((x, gain, bias), tuple(NamedSharding(mesh, s) for s in specs))
            with (jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh)(mesh):
                np.testing.assert_allclose(shards.heads(*args), out)
                for got, own in zip(gradients(*args), want):
                    np.testing.assert_allclose(got, own)
                text = jax.jit(shards.heads).lower(*args).compile().as_text()
            print(kind[0] == kind[1], "all-" in text or "collective-" in text)
    """
    lines = python(code, shards_site).splitlines()
    assert lines.count("True False") == 6
