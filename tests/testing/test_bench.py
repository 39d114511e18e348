"""Which calls `opwright bench` times."""

import json

import numpy as np
import pytest
from support import cli, tiny_project

from opwright.bench import inputs
from opwright.testing.outcome import Untested

DECLARATIONS = {
    "gated": "x: float32[..., 2*d]",
    "heads": "x: float32[b, h, d]",
    "square": "x: float32[n, n]",
    "tiled": "x: float32[n, d]\n  require:\n    - d % 128 == 0",
    "positive": "x: float32[n, d]",
    "lookup": "x: float32[v, d]\n    ids: int64[n]",
    "unknown": "x: float32[v, d]\n    ids: int64[n]",
}
KERNELS = """\
#include <opwright/kernel.h>
void One(ow::Context&, ow::In<float>, ow::Out<float>) {}
void Positive(ow::Context&, ow::In<float> x, ow::Out<float>) { OW_CHECK(x[x.size() - 1] > 0); }
void Two(ow::Context&, ow::In<float> x, ow::In<int64_t> ids, ow::Out<float>) {
  for (int64_t i = 0; i < ids.size(); ++i) OW_CHECK(ids[i] < x.shape(0));
}
OW_KERNEL(gated, One);
OW_KERNEL(heads, One);
OW_KERNEL(square, One);
OW_KERNEL(tiled, One);
OW_KERNEL(positive, Positive);
OW_KERNEL(lookup, Two);
OW_KERNEL(unknown, Two);
"""
REFERENCE = """\
import numpy as np
def positive_cases(rng):
    yield {"x": np.ones((2, 3), "f4")}
def lookup_cases(rng):
    for rows in (3, 50):
        yield {"x": np.ones((rows, 4), "f4"), "ids": np.arange(rows)}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    ops = "".join(
        f"{name}:\n  returns:\n    out: float32[]\n  args:\n    {args}\n"
        for name, args in DECLARATIONS.items()
    )
    files = {"ops.yaml": ops, "kernels/cpu/double.cc": KERNELS, "reference.py": REFERENCE}
    return tiny_project(tmp_path_factory.mktemp("bench"), files=files)


def timed(project, *words):
    output = cli("bench", project, "--milliseconds", "1", "--json", *words)
    data = json.loads(output[output.index("{\n") :])
    shapes = {}
    for timing in data["timings"]:
        shapes.setdefault(timing["op"], []).append(timing["shape"])
    return shapes, "\n".join(data["skipped"] + data["notes"])


def test_sizes_are_not_inflated_and_cases_are_used(project):
    shapes, said = timed(project, "--sizes", "16x256,16x576")
    assert shapes == {
        "gated": [[16, 256], [16, 576]],
        "heads": [[2, 8, 256], [2, 8, 576]],
        "square": [[64, 64], [96, 96]],
        "tiled": [[16, 256]],
        "positive": [[16, 256], [16, 576]],
        "lookup": [[50, 4]],
    }
    assert "tiled: at 16x576, " in said
    assert "d % 128 == 0" in said
    assert "unknown: 'ids' may hold indices or offsets. Write unknown_cases" in said
    assert "lookup: it is timed on the largest of lookup_cases" in said


def test_sizes_by_name(project):
    shapes, said = timed(project, "--shape", "n=32, d=128", "--shape", "...=2x3,d=4,v=100")
    assert shapes["gated"] == [[8, 256], [2, 3, 8]]
    assert shapes["lookup"] == [[50, 128], [100, 4]]
    assert shapes["square"] == [[32, 32]]
    assert "square: --shape names none of its sizes, which are: n" in said
    assert "heads: --shape leaves b=8, h=8" in said
    assert "its integers are those of lookup_cases, repeated or cut to fit" in said


@pytest.mark.parametrize(
    ("shape", "status", "words"),
    [
        ("dd=4", 1, "'dd', which is no size of these ops. Did you mean 'd'?"),
        ("v=10", 1, "the indices in lookup_cases may not fit an axis of 10"),
        ("32x4096", 2, "must be like n=32,d=4096"),
        ("d=1,d=2", 2, "each name once"),
        ("d=9999999999", 1, "over 1073741824 elements"),
    ],
)
def test_shapes_that_cannot_be_timed(project, shape, status, words):
    assert words in cli("bench", project, "--op", "lookup", "--shape", shape, status=status)


@pytest.mark.parametrize("table", ["f4", "i1"])
@pytest.mark.parametrize("indices", [[0, 3, 10], 5])
def test_an_offset_or_a_lone_index_keeps_its_axis_from_shrinking(table, indices):
    olds = [np.zeros((10, 2), table), np.array(indices)]
    inputs._check_indices_fit(olds, [np.zeros((12, 2)), olds[1]], "its cases")
    with pytest.raises(Untested, match="may not fit an axis of 4"):
        inputs._check_indices_fit(olds, [np.zeros((4, 2)), olds[1]], "its cases")
