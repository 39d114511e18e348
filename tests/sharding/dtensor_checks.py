"""What each process checks of DTensors. Run as `dtensor_checks.py RANK COUNT FILE NAME...`."""

import contextlib
import itertools
import re
import sys

import pytest
import shards
import slopes.ops as slopes
import torch
import torch.distributed as dist
from torch.testing import assert_close

import opwright

# This op is registered before DTensor is imported, and the others after.
assert torch.ops.shards.row_sums
assert "torch.distributed.tensor" not in sys.modules

from functorch.compile import make_boxed_compiler  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch.distributed.tensor import (  # noqa: E402
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.distributed.tensor.debug import CommDebugMode  # noqa: E402
from torch.distributed.tensor.experimental import implicit_replication  # noqa: E402

WHOLE = Replicate()


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype)


def spread(tensor, *placements, on=None):
    """A leaf with the tensor's values. The terms of a partial sum differ."""
    on = on or mesh
    tensor = tensor.detach().clone()
    if placements == (Partial(),):
        term = tensor * (3 if dist.get_rank() else -2)
        return DTensor.from_local(term, on, placements).detach()
    return distribute_tensor(tensor, on, placements)


def leaves(*tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def assert_same(got, want):
    for sharded, plain in zip(got, want, strict=True):
        assert_close(sharded.full_tensor(), plain)


@contextlib.contextmanager
def no_collectives():
    with CommDebugMode() as mode:
        yield
    assert mode.get_total_counts() == 0, mode.get_comm_counts()


def raises(kind, words):
    return pytest.raises(kind, match=re.escape(words))


def check_splits_need_no_collective():
    # With two processes, 5 and 3 give uneven parts, and 1 gives an empty one.
    for batch, (x_at, gain_at, gain_grad_at) in itertools.product(
        (5, 1), [(Shard(0), WHOLE, Partial()), (Shard(1), Shard(0), Shard(0))]
    ):
        plain = leaves(randn(batch, 3, 4), randn(3), randn(4))
        args = leaves(*map(spread, plain, (x_at, gain_at, WHOLE)))
        flow = randn(batch, 3, 4)
        sharded_flow = spread(flow, x_at)
        with no_collectives():
            out = shards.heads(*args)
            grads = torch.autograd.grad(out, args, sharded_flow)
        assert out.placements == (x_at,)
        assert [grad.placements[0] for grad in grads] == [x_at, gain_grad_at, Partial()]
        want = shards.heads(*plain)
        assert_same([out, *grads], [want, *torch.autograd.grad(want, plain, flow)])


def two_orders(x, gain, bias=None):
    out = shards.heads(x, gain, bias)
    first = torch.autograd.grad((out * out).sum(), (x, gain), create_graph=True)
    penalty = (first[0] * first[0]).sum()
    return out, *first, *torch.autograd.grad(penalty, (x, gain))


def check_any_placement_is_right_to_the_second_order():
    plain = leaves(randn(4, 2, 6), randn(2), randn(6))
    want = two_orders(*plain)
    for places in itertools.product(
        (WHOLE, Shard(0), Shard(1), Shard(2), Partial()), (WHOLE, Shard(0), Partial()), [Shard(0)]
    ):
        assert_same(two_orders(*leaves(*map(spread, plain, places))), want)
    args = leaves(spread(plain[0], Shard(0)), spread(plain[1], WHOLE))
    assert_same(two_orders(*args), two_orders(*plain[:2]))


def check_attributes_follow_the_part_and_reductions_are_gathered():
    (x,) = leaves(randn(5, 3))
    (sharded,) = leaves(spread(x, Shard(0)))
    flow = spread(torch.ones(5, dtype=x.dtype), Shard(0))
    with no_collectives():
        (grad,) = torch.autograd.grad(shards.row_sums(sharded, 2), sharded, flow)
    assert grad.placements == (Shard(0),)
    assert_same([grad], [torch.full_like(x, 2)])
    mean = shards.mean(sharded)
    assert_same([mean, *torch.autograd.grad(mean, sharded)], [x.mean(), torch.full_like(x, 1 / 15)])


def check_writes_keep_their_placement():
    # The parts of 6 rows are odd, which the op refuses.
    for rows, place in itertools.product((4, 6), (WHOLE, Shard(0), Shard(1), Partial())):
        total, first, second = randn(3, rows, 3)
        written = spread(total, place)
        terms = [spread(first, Shard(0)), spread(second, Shard(0))]
        is_free = (rows, place) == (4, Shard(0))
        with no_collectives() if is_free else contextlib.nullcontext():
            shards.add_to(written, terms, rows)
        assert written.placements == (place,)
        assert_same([written], [total + first + second])


def check_absent_and_unused_results_and_sizes_from_data():
    x, scale = randn(4, 3, dtype=torch.float32), torch.ones(3)
    (sharded,) = leaves(spread(x, Shard(0)))
    assert slopes.affine(sharded, spread(scale, WHOLE))[1] is None
    _, sums, _ = slopes.affine(sharded, spread(scale, WHOLE), with_sums=True)
    assert_same([sums, *torch.autograd.grad(sums.sum(), sharded)], [x.sum(1), torch.ones(4, 3)])
    row = x.flatten()
    assert_same(slopes.positives(spread(row, Shard(0))), slopes.positives(row))
    assert_same([slopes.stack([spread(row, Shard(0))] * 2)], [torch.stack([row] * 2)])


def check_plain_tensors_and_other_meshes():
    x, gain = randn(4, 2, 3), randn(2)
    sharded = spread(x, Shard(0))
    with raises(opwright.ArgumentError, "heads: 'gain' must be a DTensor"):
        shards.heads(sharded, gain)
    with implicit_replication(), torch.inference_mode():
        out = shards.heads(sharded, gain)
    assert_same([out], [shards.heads(x, gain)])
    with raises(opwright.ArgumentError, "'gain' must be float64[h] with h = 2"):
        shards.heads(sharded, spread(randn(3), WHOLE))
    alone = DeviceMesh("cpu", [0])
    with raises(opwright.ArgumentError, "must be on one mesh"):
        shards.heads(sharded, spread(gain, WHOLE, on=alone))
    out = shards.heads(spread(x, Shard(0), on=alone), spread(gain, WHOLE, on=alone))
    assert out.shape == x.shape
    assert out.to_local().numel() == (0 if dist.get_rank() else x.numel())


def check_two_axes_of_a_mesh():
    count = dist.get_world_size()
    grid = init_device_mesh("cpu", (2, count // 2))
    plain = leaves(randn(5, 3, 4), randn(3), randn(4))
    want = shards.heads(*plain)
    want = [want, *torch.autograd.grad(want, plain, want)]
    for x_at, gain_at in [
        ((Shard(0), Shard(1)), (WHOLE, Shard(0))),
        ((Shard(0), Shard(0)), (WHOLE, WHOLE)),
    ]:
        places = x_at, gain_at, (WHOLE, WHOLE)
        args = leaves(*(spread(x, *at, on=grid) for x, at in zip(plain, places, strict=True)))
        with no_collectives():
            out = shards.heads(*args)
            grads = torch.autograd.grad(out, args, out)
        assert_same([out, *grads], want)


def check_compiled(backend="aot_eager"):
    def model(x, gain, bias, total):
        out = shards.heads(x, gain, bias)
        shards.add_to(total, [out.detach()[:, 0]], 4)
        return out, shards.row_sums(out[:, 1], 2.0)

    def results(function, args, total):
        outs = function(*args, total)
        return *outs, total, *torch.autograd.grad(outs, args, [out.detach() for out in outs])

    plain = leaves(randn(4, 2, 6), randn(2), randn(6))
    want = results(model, plain, torch.zeros(4, 6, dtype=torch.float64))
    for place in (Shard(0), Shard(2)):
        torch.compiler.reset()
        args = leaves(*map(spread, plain, (place, WHOLE, WHOLE)))
        total = spread(torch.zeros(4, 6, dtype=torch.float64), Shard(0))
        assert_same(
            results(torch.compile(model, fullgraph=True, backend=backend), args, total), want
        )


def check_compiled_with_open_sizes_and_a_refused_gradient():
    graphs = []

    def keep(graph, _):
        graphs.append(graph.code)
        return graph

    backend = aot_autograd(fw_compiler=make_boxed_compiler(keep))
    affine = torch.compile(
        lambda *args: slopes.affine(*args)[0], fullgraph=True, backend=backend, dynamic=True
    )
    x = randn(6, 3, dtype=torch.float32)
    (sharded,) = leaves(spread(x, Shard(0)))
    scale = spread(torch.full((3,), 2.0), WHOLE)
    out = affine(sharded, scale)
    grads = torch.autograd.grad(out, sharded, out.detach())
    assert_same([out, *grads], [2 * x, 4 * x])
    assert "slopes.affine" in graphs[0]
    assert "c10d" not in graphs[0]
    out = affine(sharded, *leaves(scale))
    with raises(opwright.GradientError, "'scale' needs a gradient"):
        out.backward(out.detach())


def check_inductor():
    check_compiled("inductor")


rank, count, store, *names = sys.argv[1:]
dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=int(count))
mesh = init_device_mesh("cpu", (int(count),))
for name in names:
    torch.manual_seed(0)
    globals()[name]()
    print("passed", name, flush=True)
dist.destroy_process_group()
