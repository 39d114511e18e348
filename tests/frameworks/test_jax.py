"""JAX arrays, eagerly and under every transform."""

import importlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import REPOSITORY, need_tool, python, refused, run, zoo_dtypes

import opwright
from opwright.backends.cuda import CUDA
from opwright.backends.hip import ROCM


@pytest.fixture
def jnp(jax):
    return jax.numpy


def custom_calls(jax, function, *args):
    text = jax.jit(function).lower(*args).as_text()
    return text.count("@opwright"), "while" in text


@pytest.mark.parametrize("dtype", zoo_dtypes())
def test_every_dtype(zoo, jax, jnp, dtype):
    home = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
    with home.enable_x64():
        x = jnp.ones((2, 3), dtype)
        out = zoo.twice(x.T)
    assert isinstance(out, jax.Array)
    assert (out.dtype, out.tolist()) == (x.dtype, np.full((3, 2), 2).astype(x.dtype).tolist())


def test_attributes_lists_optionals_and_edge_shapes(zoo, slopes, jax, jnp):
    x = jnp.arange(6.0).reshape(2, 3)
    out, sums = zoo.add_bias(x, np.ones(3, "float32"), with_sums=True)
    assert (out[1].tolist(), sums.tolist(), zoo.add_bias(x)[1]) == ([4, 5, 6], [6, 15], None)
    assert zoo.concat([np.ones((1, 3), "float32"), x]).shape == (3, 3)
    assert [part.tolist() for part in zoo.split(x[0], [1, 2])] == [[0], [1, 2]]
    assert zoo.cast(x, jnp.bfloat16).dtype == jnp.bfloat16
    assert [zoo.twice(jnp.ones(shape)).shape for shape in ((), (0, 2))] == [(), (0, 2)]
    assert np.signbit([slopes.cube(x, alpha)[0, 1] for alpha in (0.0, -0.0)]).tolist() == [
        False,
        True,
    ]
    assert zoo.iota(2, "float32", device=jax.devices("cpu")[1]).device == jax.devices("cpu")[1]
    assert opwright.explain(zoo.twice, x).types == {"T": "float32"}


def test_an_op_that_writes_in_place_returns_the_new_values(zoo, jax, jnp):
    y, x = jnp.zeros(2), jnp.ones(2)
    for axpy in (zoo.axpy, jax.jit(zoo.axpy)):
        assert (axpy(y, x).tolist(), axpy(x, x).tolist()) == ([1, 1], [2, 2])
    assert (y.tolist(), x.tolist()) == ([0, 0], [1, 1])
    assert [one.tolist() for one in zoo.increment_both(y[None], y[None])] == [[[1, 1]]] * 2
    assert [one.tolist() for one in zoo.clear_all([x, x[:0]])] == [[0, 0], []]
    assert jax.vmap(zoo.axpy, (None, 0))(x, jnp.eye(2)).tolist() == [[2, 1], [1, 2]]
    with pytest.raises(opwright.GradientError, match="writes in place"):
        jax.grad(lambda t: zoo.axpy(y, t).sum())(x)


def test_effects_are_neither_dropped_nor_merged(slopes, jax, jnp):
    @jax.jit
    def model(x):
        slopes.note(9, x)
        slopes.note(9, x)
        slopes.bump(x + 1)
        slopes.note(9)
        return x

    slopes.history()
    for _ in range(2):
        model(jnp.ones(2)).block_until_ready()
        jax.effects_barrier()
        assert slopes.history() == 9999


def test_what_xla_cannot_express_is_refused_by_name(zoo, slopes, jax, jnp):
    x = jnp.ones((2, 2))
    refused(lambda: zoo.nonzero(x), "nonzero cannot take JAX", "'rows'", "depends on data")
    refused(lambda: zoo.address(x), "'start' is a Python number")
    refused(lambda: slopes.diagonal(x[0]), "'out' is sparse")
    refused(lambda: zoo.twice(x, out=x), "cannot be changed")
    refused(lambda: jax.jit(slopes.cube)(x, 2.0), "'alpha' is an attribute", "static_argnames")
    refused(lambda: zoo.iota(2, device=jax.devices()[0]), "int64", "jax_enable_x64")
    refused(lambda: zoo.add_bias(x, x), "'bias' must be float32[d]")
    refused(lambda: zoo.add_bias(x, [1, 2]), "'bias' must be a tensor from jax")
    refused(lambda: slopes.cube(x, "a"), "'alpha' must be a float")
    with pytest.raises(
        Exception, match=r"KernelError: kernels/cpu/slopes\.cc:\d+: cube on .*unlucky"
    ):
        slopes.cube(x, 13).block_until_ready()


def test_only_an_array_that_jax_has_narrowed_gets_the_advice_on_x64(zoo, slopes, jax, jnp):
    from opwright.frameworks.common.operator import operator_of
    from opwright.frameworks.jax.ffi import _solve

    with pytest.raises(opwright.ArgumentError) as caught:
        zoo.add_bias(jnp.ones((2, 64)), jnp.ones(32))
    assert "with d = 64" in str(caught.value)
    assert "jax_enable_x64" not in str(caught.value)
    cube = operator_of(slopes.cube).op
    only_wide = SimpleNamespace(op=replace(cube, combinations=cube.combinations[1:]), infer=None)
    refused(lambda: _solve(only_wide, [jnp.ones(2), 1.0]), "must be float64", "jax_enable_x64")


def test_vmap_makes_one_call_where_the_shape_starts_with_an_ellipsis(slopes, jax, jnp):
    x = jnp.arange(24.0).reshape(4, 2, 3)

    def affine(x, scale):
        return slopes.affine(x, scale)[0]

    for function, args, want, calls in [
        (jax.vmap(jax.vmap(slopes.cube), 2, 2), [x], x**3, (1, False)),
        (jax.vmap(affine, (0, None)), [x, x[0, 0]], x * x[0, 0], (1, False)),
        (jax.vmap(affine), [x, x[:, 0]], x * x[:, :1], (1, True)),
        (jax.vmap(slopes.total), [x], x.sum((1, 2)), (1, True)),
        (jax.vmap(jax.grad(lambda t: slopes.cube(t).sum())), [x], 3 * x**2, (1, False)),
        (jax.grad(lambda t: jax.vmap(slopes.cube)(t).sum()), [x], 3 * x**2, (1, False)),
    ]:
        np.testing.assert_array_equal(function(*args), want)
        assert custom_calls(jax, function, *args) == calls


def test_the_gradient_under_explicit_sharding(slopes, jax, jnp):
    mesh = jax.make_mesh(
        (2,), ("rows",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    using = jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh
    with using(mesh):
        x = jax.device_put(jnp.arange(8.0).reshape(4, 2), jax.sharding.PartitionSpec("rows"))
        got = jax.jit(jax.grad(lambda x: slopes.cube(x).sum()))(x)
        np.testing.assert_allclose(got, 3 * x * x)


def test_scan_and_checkpoint(slopes, jax, jnp):
    def loss(cube):
        step = jax.checkpoint(lambda carry, x: (cube(carry * x), carry))
        return jax.grad(lambda xs: jax.lax.scan(step, jnp.ones(2), xs)[0].sum())

    xs = jnp.array([[1.1, 0.9], [0.8, 1.2]])
    np.testing.assert_allclose(loss(slopes.cube)(xs), loss(lambda t: t**3)(xs), rtol=1e-5)


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_sums_the_gradient_of_what_the_shards_share(slopes, jax, jnp, check_vma):
    spec = jax.sharding.PartitionSpec
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ["rows"])
    assert mesh.size == 2
    scale = np.array([2, 3], "float32")

    def loss(x, bias):
        sharded = jax.shard_map(
            lambda x, bias: slopes.cube(slopes.affine(x, scale, bias)[0]),
            mesh=mesh,
            in_specs=(spec("rows"), spec()),
            out_specs=spec("rows"),
            check_vma=check_vma,
        )
        return sharded(x, bias).sum()

    args = jnp.arange(8.0).reshape(4, 2), jnp.ones(2)
    want = jax.grad(lambda x, bias: ((x * scale + bias) ** 3).sum(), (0, 1))(*args)
    for got, one in zip(jax.jit(jax.grad(loss, (0, 1)))(*args), want, strict=True):
        np.testing.assert_allclose(got, one)


def test_a_compiled_function_means_the_same_in_another_process(
    slopes, slopes_site, jax, jnp, tmp_path
):
    importlib.import_module("jax.export")
    checks = [jax.export.DisabledSafetyCheck.custom_call("opwright")]
    kind = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
    exported = jax.export.export(jax.jit(lambda x: slopes.cube(x, 2)), disabled_checks=checks)(kind)
    (call,) = [line for line in exported.mlir_module().splitlines() if "@opwright" in line]
    assert "slopes.ops" in call
    assert "0x" not in call
    assert exported.call(jnp.ones(3)).tolist() == [2, 2, 2]
    code = """
        import slopes.ops as ops, jax
        jax.config.update("jax_compilation_cache_dir", "cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.monitoring.register_event_listener(lambda event, **_: print(event))
        print(jax.jit(lambda x: ops.cube(x, 2))(jax.device_put(3.0)))
    """
    first, second = (python(code, slopes_site, cwd=tmp_path) for _ in range(2))
    assert ("cache_hits" in first, "cache_hits" in second, second.split()[-1]) == (
        False,
        True,
        "54.0",
    )


@pytest.mark.parametrize(
    ("version", "device"), [("cuda 13000", (CUDA, 1)), ("rocm 60443482", (ROCM, 1)), ("sycl", None)]
)
def test_gpus_are_told_apart_by_their_platforms_version(jax, monkeypatch, version, device):
    from opwright.frameworks.jax.adapter import ADAPTER

    monkeypatch.setattr(jax, "Device", SimpleNamespace)
    client = SimpleNamespace(platform_version=f"PJRT C API\n{version}")
    gpu = SimpleNamespace(platform="gpu", client=client, local_hardware_id=1)
    assert ADAPTER.device(gpu) == device


def test_our_declarations_are_laid_out_as_xlas(jax, tmp_path):
    pairs = {
        "Frame": ("CallFrame", "api context:ctx stage args results:rets attributes:attrs"),
        "Buffer": ("Buffer", "dtype data rank dims"),
        "Buffers": ("Args", "count:size items:args"),
        "Attributes": ("Attrs", "count:size types items:attrs"),
        "Metadata": ("Metadata", "version:api_version traits"),
        "ErrorArgs": ("Error_Create_Args", "message code:errc"),
        "Query<void*>": ("Stream_Get_Args", "context:ctx answer:stream"),
        "Query<int32_t>": ("DeviceOrdinal_Get_Args", "answer:device_ordinal"),
        "AllocateArgs": ("DeviceMemory_Allocate_Args", "bytes:size alignment data"),
        "FreeArgs": ("DeviceMemory_Free_Args", "bytes:size data"),
        "Api": (
            "Api",
            "make_error:XLA_FFI_Error_Create stream:XLA_FFI_Stream_Get "
            "allocate:XLA_FFI_DeviceMemory_Allocate free:XLA_FFI_DeviceMemory_Free "
            "ordinal:XLA_FFI_DeviceOrdinal_Get",
        ),
    }
    checks = [
        f"offsetof({ours}, {field.split(':')[0]}) == offsetof(XLA_FFI_{theirs}, "
        f"{field.split(':')[-1]})"
        for ours, (theirs, fields) in pairs.items()
        for field in fields.split()
    ]
    (tmp_path / "check.cc").write_text(
        '#include <xla/ffi/api/c_api.h>\n#include "xla.h"\nusing namespace opwright::xla;\n'
        + "".join(f"static_assert({check});\n" for check in checks)
    )
    includes = ["-isystem", jax.ffi.include_dir(), "-I", REPOSITORY / "native/graph"]
    assert run(need_tool("g++"), "-fsyntax-only", *includes, tmp_path / "check.cc") == ""
