"""The fnuz floats, the scales of 8 bits, and pairs of 4 bits."""

import numpy as np
import pytest
from support import TESTS, emulating, need_toolkit, python, refused

import opwright
from opwright.frameworks.numpy.dtypes import as_stored
from opwright.schema.dtypes import DTYPES

EIGHT_BITS = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]


@pytest.fixture(scope="module")
def edges():
    """Every tie of a format with up to 7 bits of fraction, and its two neighbours."""
    ties = np.arange(1 << 17, dtype="uint32") << 15
    return np.concatenate([ties, ties + 1, ties - 1]).view("float32")


def bytes_of(tensor, torch):
    return tensor.view(torch.uint8).numpy()


@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_floats_round_as_in_torch_and_ml_dtypes(serving, torch, ml_dtypes, edges, dtype):
    got = serving.encode(edges, dtype).view("uint8")
    np.testing.assert_array_equal(
        got, bytes_of(torch.tensor(edges).to(getattr(torch, dtype)), torch)
    )
    with np.errstate(all="ignore"):
        # For less than that, torch and ml_dtypes disagree about float8_e8m0fnu.
        same = edges >= 2.0**-126 if dtype == "float8_e8m0fnu" else slice(None)
        np.testing.assert_array_equal(got[same], edges.astype(dtype).view("uint8")[same])
        np.testing.assert_array_equal(got, as_stored(edges, np.dtype(dtype)).view("uint8"))


@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_every_value_is_read_from_each_framework(serving, torch, jax, ml_dtypes, dtype):
    every = np.arange(256, dtype="uint8")
    want = every.view(dtype).astype("float32")
    for x in (
        every.view(dtype),
        torch.tensor(every).view(getattr(torch, dtype)),
        jax.numpy.asarray(every.view(dtype)),
    ):
        got = serving.decode(x)
        np.testing.assert_array_equal(got, want)
        again = serving.encode(got, dtype)
        assert again.dtype == x.dtype
        np.testing.assert_array_equal(serving.decode(again), want)


def test_pairs_round_as_in_ml_dtypes(serving, torch, ml_dtypes, edges):
    with np.errstate(all="ignore"):
        halves = edges.astype("float4_e2m1fn")
    packed = serving.pack(torch.tensor(edges))
    assert packed.dtype == torch.float4_e2m1fn_x2
    bits = halves.view("uint8")
    np.testing.assert_array_equal(bytes_of(packed, torch), bits[0::2] | bits[1::2] << 4)
    want = halves.astype("float32").view("uint32")
    np.testing.assert_array_equal(serving.unpack(packed).numpy().view("uint32"), want)


def test_pairs_in_views_and_destinations(serving, torch):
    every = torch.arange(256, dtype=torch.uint8).view(16, 16)
    pairs = every.view(torch.float4_e2m1fn_x2)
    decoded = [DTYPES["float4_e2m1fn_x2"].decode(bytes([byte])) for byte in every.T.flatten()]
    assert serving.unpack(pairs.T).view(-1, 2).tolist() == list(map(list, decoded))
    x = torch.ones(8)
    inside = x.view(torch.float4_e2m1fn_x2)[28:]
    refused(lambda: serving.pack(x, out=inside), "shares memory with 'x'")


def test_pairs_pass_through_a_compiled_graph_and_have_no_gradient(serving, torch):
    def model(x):
        return serving.unpack(serving.pack(x)) * x

    for function in (model, torch.compile(model, fullgraph=True, backend="aot_eager")):
        x = torch.tensor([0.6, -2.4, 7.0, 3.0], requires_grad=True)
        function(x).sum().backward()
        assert x.grad.tolist() == [0.5, -2, 6, 3]


def test_a_framework_that_lacks_a_dtype_names_it(serving, jax, paddle):
    x = np.ones(4, "float32")
    with pytest.raises(opwright.UnavailableError, match="NumPy has no float4_e2m1fn_x2"):
        serving.pack(x)
    refused(lambda: serving.pack(jax.numpy.asarray(x)), "float4_e2m1fn_x2", "JAX")
    refused(lambda: serving.unpack(jax.numpy.asarray(x)), "must be float4_e2m1fn_x2")
    tensor = paddle.to_tensor(x)
    refused(lambda: serving.pack(tensor), "Paddle", "float4_e2m1fn_x2")
    refused(lambda: serving.encode(tensor, "float8_e8m0fnu"), "Paddle", "float8_e8m0fnu")
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        value = paddle.static.data("x", [4], "float32")
        refused(lambda: serving.pack(value), "float4_e2m1fn_x2")


def test_the_check_for_nans_knows_each_format(serving_site):
    code = """
        import numpy as np, opwright, serving
        for dtype in "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu":
            serving.encode(np.float32([0, 240, -240]), dtype)
            try:
                serving.encode(np.float32([57344 if "e5" in dtype else 1, np.inf]), dtype)
            except opwright.KernelError as error:
                print(error)
    """
    output = python(code, serving_site, env={"OPWRIGHT_CHECK": "nan"})
    assert output.count("it made a NaN, in out[1]") == 3, output


CONVERSIONS = (TESTS / "projects/serving/kernels/portable/convert.cc").read_text()


def test_a_portable_kernel_refuses_pairs_in_one_line():
    ops = "decode:\n  args:\n    x: float4_e2m1fn_x2[n]\n  returns:\n    out: float32[n]"
    source = CONVERSIONS.replace("OW_KERNEL(encode, Convert);", "")
    with pytest.raises(opwright.BuildError) as caught:
        opwright.load_inline(ops, portable=source)
    _, error, line = str(caught.value).splitlines()
    assert error == "<portable>:12: error: portable kernels take no complex, uint64 or FP4 tensors."
    assert "ow::map" in line


@pytest.mark.slow
def test_a_gpu_rounds_as_the_cpu_does(serving_site):
    need_toolkit()
    code = f"""
        import numpy as np, opwright
        ops = opwright.load({str(serving_site.parent)!r}, targets="native")
        ties = np.arange(1 << 13, dtype="uint32") << 19
        x = np.concatenate([ties, ties + 1, ties - 1]).view("float32")
        for dtype in {EIGHT_BITS}:
            narrow = ops.encode(opwright.to_device(x, "cuda"), dtype)
            want = ops.encode(x, dtype)
            np.testing.assert_array_equal(narrow.numpy().view("uint8"), want.view("uint8"))
            np.testing.assert_array_equal(ops.decode(narrow).numpy(), ops.decode(want))
            print(narrow.device)
    """
    assert python(code, prefix=emulating("sm_80")).split() == ["cuda:0"] * 3
