"""What each of two processes checks of Paddle's auto-parallel tensors."""

import itertools

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
import shards
import slopes.ops as slopes
from paddle.distributed import Partial, Replicate, Shard

import opwright

dist.init_parallel_env()
mesh = dist.ProcessMesh([0, 1], dim_names=["x"])
rng = np.random.default_rng(0)


def leaf(array, placement=None, records=True):
    tensor = paddle.to_tensor(array, stop_gradient=not records)
    return tensor if placement is None else dist.shard_tensor(tensor, mesh, [placement])


def assert_same(got, want):
    for sharded, plain in zip(got, want, strict=True):
        if sharded.is_dist():
            sharded = dist.reshard(sharded, mesh, [Replicate()])
        np.testing.assert_allclose(np.array(sharded), np.array(plain), rtol=1e-6)


def with_gradients(function, args, loss):
    out = function(*args)
    loss(out).backward()
    return out, *(arg.grad for arg in args)


def check_any_placement_is_right():
    # Paddle's parts must be even, so a batch of 5 is gathered.
    losses = (lambda out: (out * out).sum(), paddle.sum)
    for batch, loss in itertools.product((4, 5), losses):
        arrays = rng.normal(size=(batch, 2, 6)), rng.normal(size=2), rng.normal(size=6)
        want = with_gradients(shards.heads, list(map(leaf, arrays)), loss)
        for places in itertools.product(
            (Replicate(), Shard(0), Shard(1), Shard(2), Partial()),
            (None, Replicate(), Shard(0)),
            (Replicate(), Shard(0)),
        ):
            args = list(map(leaf, arrays, places))
            assert_same(with_gradients(shards.heads, args, loss), want)


def check_a_partial_gradient_reaches_an_earlier_op():
    def chain(x, rows):
        return shards.heads(x, shards.row_sums(rows))

    arrays = rng.normal(size=(4, 2, 6)), rng.normal(size=(2, 4))
    want = with_gradients(chain, list(map(leaf, arrays)), paddle.sum)
    for place in (Replicate(), Shard(0), Shard(1)):
        args = list(map(leaf, arrays, (Shard(0), place)))
        assert_same(with_gradients(chain, args, paddle.sum), want)


def check_a_split_stays_split():
    x = leaf(rng.normal(size=(4, 2, 6)), Shard(0))
    gain = leaf(rng.normal(size=2), Replicate())
    out, x_grad, gain_grad = with_gradients(shards.heads, [x, gain], paddle.sum)
    assert (out.placements, x_grad.placements) == ([Shard(0)], [Shard(0)])
    assert gain_grad.placements[0].is_partial()
    # A forward call that made a collective would wait for the other process, which makes none.
    if dist.get_rank() == 0:
        assert shards.heads(x, gain).shape == [4, 2, 6]


def check_reductions_absent_results_and_sizes_from_data():
    x = rng.normal(size=(4, 3))
    got = with_gradients(shards.mean, [leaf(x, Shard(0))], lambda out: out)
    assert_same(got, [x.mean(), np.full_like(x, 1 / 12)])
    x = x.astype("float32")
    out, sums, _ = slopes.affine(leaf(x, Shard(0)), paddle.ones([3]))
    assert sums is None
    assert_same([out], [x])
    assert_same(slopes.positives(leaf(x.ravel(), Shard(0))), slopes.positives(x.ravel()))


def check_writes_keep_their_placement():
    for rows, place in itertools.product(
        (4, 6), (None, Replicate(), Shard(0), Shard(1), Partial())
    ):
        total, first, second = rng.normal(size=(3, rows, 4))
        written = leaf(total, place, records=False)
        terms = [leaf(term, Shard(0), records=False) for term in (first, second)]
        shards.add_to(written, terms, rows)
        assert written.placements == [place] if place else not written.is_dist()
        assert_same([written], [total + first + second])


def check_refusals():
    x = leaf(np.ones(4, "float32"), Shard(0))
    with pytest.raises(Exception, match=r"cube: Paddle cannot differentiate twice"):
        paddle.grad(slopes.cube(x).sum(), x, create_graph=True)
    with pytest.raises(opwright.ArgumentError, match=r"cube cannot take distributed .* with out="):
        slopes.cube(x, out=paddle.ones([4]))
    with pytest.raises(opwright.ArgumentError, match="'x' records a gradient"):
        slopes.bump(x)


def check_a_static_graph_is_refused():
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        x = dist.shard_tensor(paddle.static.data("x", [4]), mesh, [Shard(0)])
        with pytest.raises(opwright.ArgumentError, match="distributed tensors in a static graph"):
            slopes.cube(x)
    paddle.disable_static()


def check_sot_makes_the_call_eagerly():
    x = leaf(np.full(4, 2, "float32"), Shard(0))
    assert_same(
        [paddle.jit.to_static(lambda x: slopes.cube(x), full_graph=False)(x)], [np.full(4, 8)]
    )


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        print("passed", name, flush=True)
