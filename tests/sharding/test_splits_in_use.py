"""vmap folds its batch into a split size, and `opwright test` checks that it may."""

import re

import numpy as np
import pytest
from support import cli

from opwright.frameworks.common.operator import operator_of
from opwright.testing.outcome import Failed
from opwright.testing.promises.splits import check_splits

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def calls_in(torch):
    """The result of a function, and how many of our ops it has called."""
    from torch.utils._python_dispatch import TorchDispatchMode

    def counted(function, *args):
        calls = []

        class Counter(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                calls.append(op.namespace)
                return op(*args, **kwargs or {})

        with Counter():
            result = function(*args)
        return result, calls.count("shards")

    return counted


@pytest.fixture
def randn(torch):
    return lambda *shape: torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize(
    ("dims", "count"),
    [((0, 0, None), 1), ((2, 1, None), 1), ((None, 0, None), 1), ((0, 0, 0), 3)],
)
def test_vmap_makes_one_call_if_all_that_it_maps_has_the_size(
    shards, torch, calls_in, randn, dims, count
):
    batches = randn(3, 2, 4, 5), randn(3, 4), randn(3, 5)
    pairs = list(zip(batches, dims, strict=True))
    args = [batch[0] if dim is None else batch.movedim(0, dim) for batch, dim in pairs]
    cases = [[batch[0 if dim is None else case] for batch, dim in pairs] for case in range(3)]
    got, calls = calls_in(torch.vmap(shards.heads, dims), *args)
    torch.testing.assert_close(got, torch.stack([shards.heads(*case) for case in cases]))
    assert calls == count


def test_vmap_folds_gradient_ops_and_their_attributes(shards, torch, calls_in, randn):
    x = randn(3, 4, 5)
    gradient = torch.func.grad(lambda x: shards.row_sums(x).square().sum())
    got, calls = calls_in(torch.vmap(gradient), x)
    torch.testing.assert_close(got, 2 * x.sum(-1, keepdim=True).expand_as(x))
    assert calls == 2
    assert torch.vmap(shards.row_sums)(x[:0]).shape == (0, 4)


def test_vmap_keeps_each_cases_gradient_of_a_weight_and_of_a_mean(shards, torch, randn):
    x = randn(3, 2, 4, 5)
    gradient = torch.func.grad(lambda gain, x: shards.heads(x, gain).sum())
    got = torch.vmap(gradient, (None, 0))(randn(4), x)
    torch.testing.assert_close(got, x.square().sum((1, 3)))
    got = torch.vmap(torch.func.grad(shards.mean))(x)
    torch.testing.assert_close(got, torch.full_like(x, 1 / 40))


def test_vmap_gives_a_gradient_op_no_batch_that_its_forward_op_would_see(shards, torch, jax, randn):
    x = randn(3, 4)
    gradient = torch.func.grad(lambda x: shards.reverse(x).square().sum())
    torch.testing.assert_close(torch.vmap(gradient)(x), 2 * x)
    with jax.enable_x64():
        gradient = jax.grad(lambda x: (shards.reverse(x) ** 2).sum())
        np.testing.assert_allclose(jax.vmap(gradient)(jax.numpy.asarray(x.numpy())), 2 * x)


def test_vmap_writes_through_a_fold(shards, torch, calls_in, randn):
    total, first, second = randn(4, 3, 5), randn(3, 4, 5), randn(4, 5)
    want = total + first.movedim(0, 1) + second[:, None]

    def add(total, first):
        shards.add_to(total, [first, second], 4)
        return total

    _, calls = calls_in(torch.vmap(add, (1, 0)), total, first)
    torch.testing.assert_close(total, want)
    assert calls == 1


def test_opwright_test_fails_an_untrue_split_and_no_other(shards_site):
    ops = "heads,heads_grad,row_sums_grad,mean_grad,add_to,swap_pairs,running_sum"
    output = cli("test", shards_site.parent, "--frameworks", "numpy", "--op", ops, status=1)
    assert re.findall(r"FAILED (\w+) on \S+: (.*)", output) == [("running_sum", "wrong when split")]
    assert "with 'n' cut into 1 and 1, out[1] is" in output
    assert "remove 'n' from 'split'" in output


def test_a_gradient_op_whose_parts_do_not_add_up_is_found(shards):
    args = [np.arange(6.0)]
    with pytest.raises(
        Failed, match=r"cut into 3 and 3, offset_grad is 5, .* forward op remove 'n'"
    ):
        check_splits(
            operator_of(shards.shift_grad),
            args,
            [shards.shift_grad(*args)],
            lambda part: [shards.shift_grad(*part)],
        )
