"""Each op against reference.py, on every CPU target that runs here and on a GPU if there is one."""

import contextlib
from dataclasses import dataclass

import llm_ops
import numpy as np
import pytest
import reference

import opwright

try:
    import torch
except ImportError:
    torch = None

TOLERANCES = {"float32": 1e-5, "float64": 1e-11, "float16": 2e-3, "bfloat16": 2e-2}
# (3, 4099) is few and long enough for sm_90a's clusters, and (70, 1031) large enough for threads.
SHAPES = [(0, 8), (3, 0), (1,), (5, 7), (2, 3, 33), (3, 4099), (70, 1031)]

# `opwright test` checks these, and the derived gradients.
OTHERS = ("dropout_grad", "write_kv_cache", "quantize_fp8")
FORWARD = [name for name in llm_ops.__all__ if name not in OTHERS]

needs_torch = pytest.mark.skipif(torch is None, reason="torch is not installed")
needs_gpu = pytest.mark.skipif(
    not (torch and torch.cuda.is_available()), reason="torch sees no GPU"
)
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


@dataclass(frozen=True)
class Place:
    """Where a test's tensors live."""

    framework: str
    device: str = "cpu"

    def put(self, value, dtype):
        """Copy an array here, as `dtype` if it is floating. Other values pass through."""
        if not isinstance(value, np.ndarray):
            return value
        dtype = dtype if value.dtype.kind == "f" else value.dtype.name
        if self.framework == "torch":
            return torch.tensor(value).to(self.device, getattr(torch, dtype)).contiguous()
        if dtype == "bfloat16":
            dtype = pytest.importorskip("ml_dtypes").bfloat16
        return value.astype(dtype, order="C")


GPU = Place("torch", "cuda")


@pytest.fixture(
    params=[
        *(
            pytest.param((Place("numpy"), t), id=f"numpy-{t}")
            for t in opwright.explain(llm_ops.rms_norm).usable
        ),
        *(
            pytest.param((Place("torch"), t), id=f"torch-{t}", marks=needs_torch)
            for t in opwright.explain(llm_ops.rms_norm).usable
        ),
        pytest.param((GPU, None), id="cuda", marks=[pytest.mark.gpu, needs_gpu]),
    ]
)
def place(request):
    place, target = request.param
    with opwright.use(target) if target else contextlib.nullcontext():
        yield place


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fetch(value):
    """Copy a tensor to NumPy, as float64 if it is floating. Other values pass through."""
    if torch and isinstance(value, torch.Tensor):
        return (value.double() if value.is_floating_point() else value).cpu().numpy().copy()
    if isinstance(value, np.ndarray):
        return value.astype(value.dtype if value.dtype.kind == "i" else np.float64)
    return value


def outputs(op, kwargs):
    """Call an op. Return its results, then its tensor arguments, which it may have updated."""
    results = op(**kwargs)
    results = results if isinstance(results, tuple) else (results,)
    return [x for x in (*results, *kwargs.values()) if hasattr(x, "shape")]


def expected(name, kwargs):
    return outputs(getattr(reference, name), {key: fetch(x) for key, x in kwargs.items()})


def assert_match(tensors, arrays, dtype):
    for got, want in zip(map(fetch, tensors), arrays, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "i":
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got, want, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


def check(place, dtype, name, **arrays):
    kwargs = {key: place.put(x, dtype) for key, x in arrays.items()}
    want = expected(name, kwargs)
    assert_match(outputs(getattr(llm_ops, name), kwargs), want, dtype)


def test_some_cpu_target_runs_here():
    assert opwright.explain(llm_ops.rms_norm).usable


@each_dtype
def test_rms_norm(place, dtype, rng):
    for shape in SHAPES:
        x, weight = rng.normal(size=shape), rng.normal(size=shape[-1])
        check(place, dtype, "rms_norm", x=x, weight=weight)
        check(place, dtype, "rms_norm", x=x, weight=weight, eps=0.5)


@each_dtype
def test_fused_add_rms_norm(place, dtype, rng):
    for shape in SHAPES:
        x, residual, weight = (rng.normal(size=size) for size in (shape, shape, shape[-1]))
        check(place, dtype, "fused_add_rms_norm", x=x, residual=residual, weight=weight)
        check(place, dtype, "fused_add_rms_norm", x=x, residual=residual, weight=weight, eps=0.5)


@each_dtype
def test_layer_norm(place, dtype, rng):
    for shape in SHAPES:
        x, weight, bias = (rng.normal(size=size) for size in (shape, shape[-1], shape[-1]))
        check(place, dtype, "layer_norm", x=x, eps=0.5)
        check(place, dtype, "layer_norm", x=x, weight=weight)
        check(place, dtype, "layer_norm", x=x, bias=bias)
        check(place, dtype, "layer_norm", x=x, weight=weight, bias=bias)


def test_layer_norm_of_rows_with_a_large_mean(place, rng):
    check(place, "float32", "layer_norm", x=rng.normal(1e6, 1, (4, 4099)))


@each_dtype
def test_silu_and_mul(place, dtype, rng):
    for *rows, d in SHAPES:
        check(place, dtype, "silu_and_mul", x=rng.normal(0, 3, (*rows, 2 * d)))


@each_dtype
def test_silu_of_extreme_values(place, dtype):
    # There are enough to reach both the vector loop and its tail.
    gate = np.tile([np.inf, -np.inf, np.nan, 0, 88, -88, 89, -89, 105, -105, 6e4, -6e4, 1e-7], 5)
    check(place, dtype, "silu_and_mul", x=np.concatenate([gate, np.ones_like(gate)]))


def test_silu_of_small_results_is_accurate(place):
    gate = np.linspace(-80, 80, 10001)
    x = place.put(np.concatenate([gate, np.ones_like(gate)]), "float32")
    np.testing.assert_allclose(
        fetch(llm_ops.silu_and_mul(x)), reference.silu_and_mul(fetch(x)), rtol=1e-6
    )


@each_dtype
def test_gelu_and_softmax(place, dtype, rng):
    for shape in SHAPES:
        x = rng.normal(0, 3, shape)
        check(place, dtype, "gelu", x=x)
        check(place, dtype, "gelu", x=x, approximate=True)
        check(place, dtype, "softmax", x=x + 1000 * (dtype == "float64"))


def test_softmax_of_masked_rows(place):
    check(place, "float32", "softmax", x=np.array([[-np.inf, 1e30, 1e30], [-np.inf] * 3]))


@each_dtype
def test_dropout_draws_the_same_mask_everywhere(place, dtype, rng):
    for case in reference.dropout_cases(rng, "float64", "int64"):
        check(place, dtype, "dropout", **case)
    x, seed = (place.put(one, dtype) for one in (np.ones(100_000), np.array(1)))
    assert np.mean(fetch(llm_ops.dropout(x, seed, 0.25)) == 0) == pytest.approx(0.25, abs=0.005)


@each_dtype
def test_rotary_embedding(place, dtype, rng):
    for case in reference.rotary_embedding_cases(rng, T="float64"):
        check(place, dtype, "rotary_embedding", **case)


@each_dtype
@pytest.mark.parametrize("is_neox", [True, False])
def test_rotary_embedding_writes_through_slices_of_qkv(place, dtype, is_neox, rng):
    qkv = place.put(rng.normal(size=(5, 4 + 2 + 2, 48)), dtype)
    positions = place.put(np.array([0, 9, 3, 3, 1], np.int64), dtype)
    cache = place.put(reference.make_cos_sin_cache(10, 17), dtype)
    want = fetch(qkv)
    reference.rotary_embedding(fetch(positions), want[:, :4], want[:, 4:6], fetch(cache), is_neox)
    llm_ops.rotary_embedding(positions, qkv[:, :4], qkv[:, 4:6], cache, is_neox)
    assert_match([qkv], [want], dtype)


@pytest.mark.parametrize("bad", [-1, 10, 2**40])
def test_rotary_embedding_with_a_position_outside_the_cache(place, bad, rng):
    query = place.put(rng.normal(size=(2, 3, 8)), "float32")
    positions = place.put(np.array([5, bad], np.int64), "float32")
    cache = place.put(reference.make_cos_sin_cache(10, 4), "float32")
    want = fetch(query)
    if place == GPU:
        llm_ops.rotary_embedding(positions, query, None, cache)
        reference.rotary_embedding([5], want[:1], None, fetch(cache))
    else:
        with pytest.raises(opwright.KernelError, match=f"the index {bad} is out of range"):
            llm_ops.rotary_embedding(positions, query, None, cache)
    assert_match([query], [want], "float32")


def test_rotary_embedding_refuses_heads_that_it_cannot_rotate(place):
    heads = place.put(np.ones((1, 2, 16)), "float32")
    positions = place.put(np.zeros(1, np.int64), "float32")
    cache = place.put(reference.make_cos_sin_cache(10, 4), "float32")
    with pytest.raises(opwright.ArgumentError, match="pairs"):
        llm_ops.rotary_embedding(positions, heads[..., :6], None, cache)
    with pytest.raises(opwright.ArgumentError, match="stride"):
        llm_ops.rotary_embedding(positions, heads[:, :1, ::2], None, cache)
    with pytest.raises(opwright.ArgumentError, match="stride"):
        llm_ops.rotary_embedding(positions, heads[:, :1, :8], heads[:, 1:, ::2], cache)


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_get_padding_offset(place, index, rng):
    for case in reference.get_padding_offset_cases(rng, I=index):
        check(place, None, "get_padding_offset", **case)


@pytest.mark.parametrize("bad", [-1, 5])
def test_get_padding_offset_refuses_a_bad_length(place, bad):
    input_ids = place.put(np.zeros((2, 4), np.int64), None)
    seq_lens = place.put(np.array([4, bad], np.int32), None)
    with pytest.raises(
        opwright.KernelError, match=rf"seq_lens\[1\] must be from 0 to 4, got {bad}"
    ):
        llm_ops.get_padding_offset(input_ids, seq_lens)


def arguments(name, rng, rows=4, d=4096):
    x, residual, weight = (rng.normal(size=size) for size in ((rows, d), (rows, d), d))
    return {
        "rms_norm": {"x": x, "weight": weight},
        "fused_add_rms_norm": {"x": x, "residual": residual, "weight": weight},
        "layer_norm": {"x": x, "weight": weight},
        "silu_and_mul": {"x": x},
        "gelu": {"x": x},
        "softmax": {"x": x},
        "dropout": {"x": x, "seed": np.array(7)},
        "rotary_embedding": {
            "positions": rng.integers(0, 10, rows),
            "query": x[:, None],
            "key": residual[:, None],
            "cos_sin_cache": reference.make_cos_sin_cache(10, d // 2),
        },
        "get_padding_offset": {
            "input_ids": rng.integers(0, 99, (rows, d)),
            "seq_lens": rng.integers(0, d + 1, rows),
        },
    }[name]


@pytest.mark.parametrize("name", FORWARD)
def test_more_rows_than_a_grid_has_blocks(place, name, rng):
    check(place, "float32", name, **arguments(name, rng, rows=70_000, d=4))


def on_gpu(name, rng):
    """An op's arguments as zeros, and the values to fill them with later."""
    values = {key: GPU.put(x, "float32") for key, x in arguments(name, rng).items()}
    kwargs = {key: torch.zeros_like(x) for key, x in values.items()}
    getattr(llm_ops, name)(**kwargs)  # the first call loads the kernel, which may wait for the GPU
    torch.cuda.synchronize()
    return kwargs, values


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", FORWARD)
def test_runs_on_the_current_stream(name, rng):
    kwargs, values = on_gpu(name, rng)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read the zeros
        for key, x in values.items():
            kwargs[key].copy_(x)
        got = outputs(getattr(llm_ops, name), kwargs)
    torch.cuda.synchronize()
    assert_match(got, expected(name, values), "float32")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", [name for name in FORWARD if name != "get_padding_offset"])
def test_replays_in_a_cuda_graph(name, rng):
    kwargs, values = on_gpu(name, rng)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = outputs(getattr(llm_ops, name), kwargs)
    for key, x in values.items():
        kwargs[key].copy_(x)
    graph.replay()
    assert_match(got, expected(name, values), "float32")
