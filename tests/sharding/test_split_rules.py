"""The ways in which a call may be split, and what the build says about a `split` that cannot be."""

import numpy as np
import pytest
from support import write

from opwright import BuildError
from opwright.frameworks.common.operator import operator_of
from opwright.frameworks.common.sharding import PARTIAL, Call, with_local_attributes
from opwright.frameworks.common.sharding import REPLICATED as WHOLE
from opwright.schema.reader import read_ops
from opwright.testing.arrays import info_of


def call_of(function, *args):
    return Call(operator_of(function), args, info_of)


def splits(function, *args):
    return [tuple(split) for split in call_of(function, *args).splits]


X = np.zeros((2, 3, 4, 5))
GAIN = np.zeros(4)
BIAS = np.zeros(5)


def test_each_axis_of_the_batch_and_each_listed_size_is_a_split(shards):
    assert splits(shards.heads, X, GAIN, BIAS) == [
        ("...", 2, (0, WHOLE, WHOLE), (0,)),
        ("...", 3, (1, WHOLE, WHOLE), (1,)),
        ("h", 4, (2, 0, WHOLE), (2,)),
    ]


def test_the_gradient_of_what_every_part_reads_is_a_partial_sum(shards):
    assert splits(shards.heads_grad, X[0], GAIN, (5,), X[0]) == [
        ("...", 3, (0, WHOLE, WHOLE, 0), (0, PARTIAL, PARTIAL)),
        ("h", 4, (1, 0, WHOLE, 1), (1, 0, PARTIAL)),
    ]
    assert splits(shards.heads_grad, X[0, 0], GAIN, None, X[0, 0]) == [
        ("h", 4, (0, 0, WHOLE, 0), (0, 0, WHOLE))
    ]


def test_higher_orders_and_forward_mode_follow(shards):
    x = X[0]
    assert splits(shards.heads_grad2, x, GAIN, x, x, GAIN, BIAS) == [
        ("...", 3, (0, WHOLE, 0, 0, WHOLE, WHOLE), (0, PARTIAL, 0)),
        ("h", 4, (1, 0, 1, 1, 0, WHOLE), (1, 0, 1)),
    ]
    assert splits(shards.heads_jvp, x, GAIN, x, GAIN, None) == [
        ("...", 3, (0, WHOLE, 0, WHOLE, WHOLE), (0,)),
        ("h", 4, (1, 0, 1, 0, WHOLE), (1,)),
    ]


def test_a_reduction_over_the_batch_is_not_split_and_neither_is_its_gradient(shards):
    assert splits(shards.mean, X) == []
    assert splits(shards.mean_grad, X, np.zeros(())) == []


def test_attributes_that_hold_the_size_follow_the_part(shards):
    args = [np.zeros(6), (6, 5), 2.0]
    call = call_of(shards.row_sums_grad, *args)
    (split,) = call.splits
    assert with_local_attributes(call.op, args, [(split, 4)])[1:] == [(4, 5), 2.0]
    assert call.allows([(split, 0)])


def test_a_condition_rules_out_some_parts(shards):
    total = np.zeros((6, 5))
    call = call_of(shards.add_to, total, [total, total], 6)
    rows, columns = call.splits
    assert (rows.args, columns.args) == ((0, (0, 0), 0), (1, (1, 1), WHOLE))
    assert call.allows([(rows, 2), (columns, 3)])
    assert not call.allows([(rows, 3), (columns, 3)])


def test_the_forward_ops_condition_rules_them_out_for_its_gradient_op(shards):
    call = call_of(shards.swap_pairs_grad, np.zeros(6))
    (split,) = call.splits
    assert [length for length in range(7) if call.allows([(split, length)])] == [0, 2, 4, 6]


def test_effects_and_sizes_that_depend_on_data_leave_a_call_whole(slopes):
    x = np.zeros(4, "float32")
    assert splits(slopes.bump, x) == []
    assert splits(slopes.positives, x) == []
    assert len(splits(slopes.cube_grad3, x, x, x, x, x, 1.0)) == 1


@pytest.mark.parametrize(
    ("arg", "result", "more", "words"),
    [
        ("float32[2*n]", "float32[n]", "", "'x' has it inside '2*n'"),
        ("float32[n]", "float32[]", "", "the result 'out' (float32[]) lacks it"),
        ("float32[n]", "int", "", "the result 'out' (int) lacks it"),
        ("float32[n, n]", "float32[n]", "", "'x' has it twice"),
        ("float32[n]", "float32[n] if n > 1", "", "it decides whether 'out' is returned"),
        ("float32[n]", "float32[n, ?k]", "", "a size of 'out' depends on data"),
        ("csr[int64] float32[n, m]", "float32[n]", "", "'x' is sparse"),
        ("float32[n]", "float32[n]", "    y: mut float32[1]\n", "'y' is written in place"),
        ("float32[n]", "float32[n]", "  effects: true\n", "the op has effects"),
    ],
)
def test_the_build_refuses_a_size_that_cannot_be_split(tmp_path, arg, result, more, words):
    text = f"f:\n  split: [n]\n  args:\n    x: {arg}\n{more}  returns:\n    out: {result}\n"
    with pytest.raises(BuildError) as caught:
        read_ops(write(tmp_path, {"ops.yaml": text}), ["ops.yaml"])
    assert f"ops.yaml:2:10: f: 'split' lists 'n', but {words}" in str(caught.value)
