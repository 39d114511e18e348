"""An elementwise op keeps a channels-last layout, and no other op is affected."""

import itertools

import numpy as np
import pytest
from support import BASELINE, write

import opwright
from opwright.frameworks.common.elementwise import is_elementwise
from opwright.schema.reader import read_ops


def channels_last(torch, *shape, **options):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return torch.randn(shape, **options).contiguous(memory_format=layout)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 1, 5), (2, 3, 2, 4, 5)])
def test_values_layout_and_gradients(serving, torch, shape):
    x = channels_last(torch, *shape, dtype=torch.float64).requires_grad_()
    w = channels_last(torch, *shape, dtype=torch.float64).requires_grad_()
    out = serving.affine(x, weight=w, gain=2.0)
    want = 2 * x * w + 0.5
    torch.testing.assert_close(out, want)
    assert out.movedim(1, -1).is_contiguous()
    assert out._base is None
    for flowing in (torch.randn(shape).double(), channels_last(torch, *shape).double()):
        torch.testing.assert_close(
            torch.autograd.grad(out, (x, w), flowing, retain_graph=True),
            torch.autograd.grad(want, (x, w), flowing, retain_graph=True),
        )


def test_nothing_is_copied(serving, torch):
    x = channels_last(torch, 2, 3, 4, 5)
    with torch.profiler.profile() as profile:
        serving.affine(x, weight=x, gain=1.0)
        narrow = serving.encode(x, torch.float8_e4m3fnuz)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert narrow.stride() == x.stride()
    assert torch.equal(narrow.float(), x.to(torch.float8_e4m3fnuz).float())


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 1, 2), (2, 1, 3, 4), (2, 3, 0, 4)])
def test_fake_tensors_get_the_same_strides_in_every_layout(serving, torch, shape):
    def layouts(device):
        for order in itertools.permutations(range(4)):
            yield torch.empty_permuted(shape, order, device=device)
        yield torch.empty_permuted([2 * size for size in shape], (0, 2, 3, 1), device=device)[
            ::2, ::2, ::2, ::2
        ]

    for real, meta in zip(layouts("cpu"), layouts("meta"), strict=True):
        real.normal_()
        for other in (torch.alias_copy, torch.detach, torch.Tensor.contiguous):
            out = serving.affine(real, weight=other(real), gain=1.0)
            torch.testing.assert_close(out, real * real + 0.5)
            fake = serving.affine(meta, weight=other(meta), gain=1.0)
            assert out.squeeze().stride() == fake.squeeze().stride()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_model_agrees(serving, torch, backend):
    def model(x):
        y = serving.affine(x.sin(), weight=x, gain=2.0)
        return y, y.permute(0, 2, 3, 1).reshape(-1).cumsum(0)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for x in (channels_last(torch, 2, 3, 4, 5), torch.randn(2, 3, 4, 5)):
        x.requires_grad_()
        got, want = compiled(x), model(x)
        torch.testing.assert_close(got, want, check_stride=True)
        assert got[0].stride() == x.stride()
        gradients = [torch.autograd.grad(y.sum() + z[7], x) for y, z in (got, want)]
        torch.testing.assert_close(*gradients)


def test_other_calls_see_contiguous_memory(serving, torch):
    x = channels_last(torch, 2, 3, 4, 5)
    for op in (serving.places, serving.seeded_places):
        torch.testing.assert_close(op(x), x + torch.arange(120).view(x.shape), check_stride=False)
        assert op(x).is_contiguous()
        assert op(x.to("meta")).is_contiguous()
    out = torch.empty(x.shape)
    torch.testing.assert_close(serving.affine(x, weight=x, gain=1.0, out=out), x * x + 0.5)
    array = serving.encode(x.numpy())
    assert array.flags.c_contiguous
    np.testing.assert_array_equal(array, x.numpy())


def test_a_gradient_op_is_elementwise_only_if_its_forward_op_is(serving, torch):
    x = channels_last(torch, 2, 3, 4, 5).requires_grad_()
    flowing = channels_last(torch, 2, 3, 4, 5)
    (gradient,) = torch.autograd.grad(serving.ramp(x), x, flowing)
    torch.testing.assert_close(gradient, flowing * torch.arange(120).view(x.shape))
    assert serving.ramp_grad(flowing.to("meta")).stride() == gradient.stride()


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("y: float16[...] | None", True),
        ("scale: float32[]", True),
        ("approximate: str", True),
        ("y: float32[*shape]", False),
        ("y: float32[..., d]", False),
        ("bias: float32[c]", False),
        ("y: strided float32[...]", False),
        ("y: mut float32[...]", False),
        ("ys: list[float32[...]]", False),
        ("seed: int64[]", False),
        ("along: int", False),
        ("means: list[float]", False),
        ("a: float\n  require:\n    - len(...) == 4", False),
        ("a: float\n  require:\n    - stride(x, -1) == 1", False),
        ("a: float\n  effects: true", False),
    ],
)
def test_which_declarations_are_elementwise(tmp_path, more, expected):
    text = f"op:\n  returns:\n    out: int8[...]\n  args:\n    x: float32[...]\n    {more}\n"
    write(tmp_path, {"ops.yaml": text})
    assert is_elementwise(read_ops(tmp_path, ["ops.yaml"])["op"]) == expected


ROW_SUMS = """
#include <opwright/portable.h>
struct Share {
  template <class X>
  OW_FN auto operator()(X x) const { return x - ow::mean(x); }
};
void Centre(ow::Context& ctx, ow::In<float> x, ow::Out<float> out) {
  ow::rows(ctx, Share{}, out, x);
}
OW_KERNEL(centre, Centre);
"""


def test_a_kernel_of_rows_that_is_declared_without_them_is_still_right(torch):
    declaration = "centre:\n  args:\n    x: float32[...]\n  returns:\n    out: float32[...]\n"
    x = channels_last(torch, 2, 3, 4, 5)
    out = opwright.load_inline(declaration, portable=ROW_SUMS, targets=[BASELINE]).centre(x)
    torch.testing.assert_close(out, x - x.mean(-1, keepdim=True))
    assert out.stride() == x.stride()
