"""torch tensors, above all those that DLPack would hand over wrongly."""

import numpy as np
import pytest
from support import REPOSITORY, need_tool, refused, run, zoo_dtypes

from opwright import GradientError
from opwright.backends.cuda import CUDA
from opwright.backends.hip import ROCM
from opwright.frameworks import find_device


@pytest.mark.parametrize("dtype", zoo_dtypes())
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype(zoo, torch, dtype, shape):
    x = torch.ones(shape).to(getattr(torch, dtype))
    out = zoo.twice(x)
    assert (type(out), out.dtype, out.shape) == (torch.Tensor, x.dtype, shape)
    assert out.tolist() == torch.full(shape, 2.0).to(x.dtype).tolist()


def test_results_of_other_shapes_and_dtypes_can_be_resized(zoo, torch):
    x = torch.ones(2, 2)
    results = [zoo.twice(x), zoo.concat([x, x]), *zoo.nonzero(x), zoo.cast(x, torch.bfloat16)]
    assert [tuple(r.shape) for r in results] == [(2, 2), (4, 2), (2, 2), (2,), (2, 2)]
    assert all(result.resize_(100).numel() == 100 for result in results)
    assert torch.equal(zoo.iota(2, torch.float32, device=x.device), torch.tensor([0.0, 1.0]))


@pytest.mark.parametrize("size", [3, 1 << 19])  # small results are allocated in another way
def test_a_result_is_like_one_of_torchs_own(zoo, torch, size):
    from opwright.frameworks.torch import compat

    assert compat.c_interface() is not None
    x = torch.ones(2, 1, size)
    for mode in (torch.enable_grad, torch.inference_mode, lambda: torch.device("meta")):
        with mode():
            ours, theirs = zoo.twice(x), x + x
        assert torch.equal(ours, theirs)
        assert compat.dispatch_keys(ours) == compat.dispatch_keys(theirs)
        assert (ours.stride(), ours.is_inference()) == (theirs.stride(), theirs.is_inference())
        assert (ours.data_ptr() % 64, ours._use_count()) == (0, 1)


def test_views(zoo, torch):
    x = torch.arange(24.0).reshape(1, 2, 3, 4)
    z = torch.tensor([1 + 2j, 3 - 4j])
    views = [
        x.mT,
        x[..., 1::2],
        x.expand(2, 2, 3, 4),
        x.to(memory_format=torch.channels_last),
        z.conj(),
        z.conj().imag,
        torch._neg_view(x),
    ]
    for view in views:
        assert torch.equal(zoo.twice(view), view + view)
    assert zoo.twice(torch._efficientzerotensor(2)).tolist() == [0, 0]
    refused(lambda: zoo.axpy(z.conj(), z.clone()), "'y'", "conjugate")
    refused(lambda: zoo.twice(x, out=torch._neg_view(x.clone())), "negative")


def test_tensors_without_plain_memory_are_refused_by_name(zoo, torch):
    x = torch.ones(2, 2)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    refused(lambda: zoo.twice(x.to_sparse()), "'x'", "sparse_coo")
    refused(lambda: zoo.twice(torch.nested.nested_tensor([x, x], layout=torch.jagged)), "Nested")
    refused(lambda: zoo.twice(freed), "no memory")
    refused(lambda: zoo.axpy(x, np.ones((2, 2), "f")), "'x' must be from torch, as 'y' is", "numpy")


def test_harmless_modes_and_subclasses(zoo, torch):
    from torch.utils.flop_counter import FlopCounterMode

    class Tagged(torch.Tensor):
        pass

    x = torch.ones(2)
    for mode in (torch.inference_mode(), FlopCounterMode(display=False), torch.device("meta")):
        with mode:
            out = zoo.cast(x, "float16")
            zoo.axpy(zoo.twice(x), x)
        assert out.tolist() == [1, 1]
    assert zoo.twice(x.as_subclass(Tagged)).tolist() == [2, 2]


def test_a_gradient_is_never_dropped(zoo, torch):
    x = torch.ones(2, 2, requires_grad=True)
    out = zoo.twice(x)
    assert out.tolist() == [[2, 2], [2, 2]]
    with pytest.raises(GradientError, match=r"zoo\.ops\.twice declares no 'backward'"):
        (out + x).sum().backward()
    with pytest.raises(GradientError, match="so 'bias' has no gradient"):
        zoo.add_bias(x.detach(), torch.nn.Parameter(torch.ones(2)))[0].sum().backward()
    assert all(part.requires_grad for part in zoo.split(x.flatten(), [1, 3]))
    assert zoo.concat([x.detach(), x]).requires_grad
    assert [result.requires_grad for result in zoo.nonzero(x)] == [True, False]
    refused(lambda: zoo.axpy(torch.ones(2, 2), x), "'x' records a gradient", "torch.no_grad()")
    refused(lambda: zoo.twice(x.detach().clone(), out=x), "'out' records a gradient")
    with torch.no_grad():
        assert not zoo.twice(x).requires_grad


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_never_dropped(zoo, torch):
    from torch.autograd import forward_ad

    x = torch.ones(2)
    with forward_ad.dual_level():
        with pytest.raises(GradientError, match="twice declares no 'jvp'"):
            zoo.twice(forward_ad.make_dual(x, x))
        assert zoo.twice(x).tolist() == [2, 2]


@pytest.mark.parametrize(
    "write",
    [
        lambda zoo, t: zoo.axpy(t, t),
        lambda zoo, t: zoo.twice(t + 1, out=t),
        lambda zoo, t: zoo.clear_all([t]),
    ],
)
def test_autograd_sees_writes(zoo, torch, write):
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    write(zoo, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_our_tensor_is_laid_out_as_dlpacks(torch):
    from torch.utils.cpp_extension import include_paths

    fields = ("data", "device", "ndim", "dtype", "shape", "strides", "byte_offset")
    checks = [f"offsetof(OwTensor, {field}) == offsetof(DLTensor, {field})" for field in fields]
    checks += ["sizeof(OwTensor) == sizeof(DLTensor)", "int(OW_DEVICE_CUDA) == int(kDLCUDA)"]
    includes = [
        "-include",
        f"{include_paths()[0]}/ATen/dlpack.h",
        "-include",
        REPOSITORY / "src/opwright/include/opwright/abi.h",
    ]
    script = f'echo "static_assert({" && ".join(checks)});" | "$@"'
    assert (
        run(
            "sh",
            "-c",
            script,
            "sh",
            need_tool("g++"),
            "-std=c++17",
            "-fsyntax-only",
            *includes,
            "-x",
            "c++",
            "-",
        )
        == ""
    )


@pytest.mark.parametrize(("hip", "gpu_type"), [(None, CUDA), ("6.4", ROCM)])
def test_cuda_names_the_gpus_that_torch_was_built_for(torch, monkeypatch, hip, gpu_type):
    from opwright.frameworks.torch.adapter import Torch

    monkeypatch.setattr(torch.version, "hip", hip)
    adapter = Torch()
    assert find_device("op", "cuda", adapter)[1] == (gpu_type, 0)
    assert find_device("op", "cuda:1", adapter)[1] == (gpu_type, 1)
    assert adapter.device(torch.device("cuda:1")) == (gpu_type, 1)
