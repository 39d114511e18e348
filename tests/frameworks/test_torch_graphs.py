"""torch.ops, torch.compile, torch.export and torch.func."""

import io

import numpy as np
import pytest
from support import python, refused

import opwright

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def compiled(torch):
    torch._dynamo.reset()
    return lambda function, **options: torch.compile(
        function, **{"fullgraph": True, "backend": "aot_eager"} | options
    )


def calls_of(graph):
    return [str(node.target) for node in graph.nodes if node.op == "call_function"]


def test_schemas(zoo, slopes, torch):
    schemas = {
        torch.ops.slopes.affine: "slopes::affine(Tensor x, Tensor scale, Tensor? bias=None, "
        "bool with_sums=False) -> (Tensor, Tensor, Tensor)",
        torch.ops.zoo.axpy: "zoo::axpy(Tensor(a0!) y, Tensor x, float alpha=1.) -> ()",
        torch.ops.zoo.split: "zoo::split(Tensor x, SymInt[] sections) -> Tensor[]",
    }
    assert [str(packet.default._schema) for packet in schemas] == list(schemas.values())
    assert all(hasattr(torch.ops.zoo, name) for name in zoo.__all__)
    assert not hasattr(torch.ops.zoo, "absent")


def test_opcheck(zoo, slopes, torch):
    x, v = torch.randn(2, 3, requires_grad=True), torch.randn(3)
    plain, ops = x.detach(), torch.ops
    for op, args in [
        (ops.slopes.cube, (x.T, 0.5)),
        (ops.slopes.total, (x,)),
        (ops.slopes.stack, ([x[0], v],)),
        (ops.slopes.positives, (x[0],)),
        (ops.slopes.affine, (plain, v, v, True)),
        (ops.slopes.affine, (plain, v)),
        (ops.slopes.diagonal, (v,)),
        (ops.zoo.axpy, (plain.clone(), plain)),
        (ops.zoo.clear_all, ([plain.clone(), v.clone()],)),
        (ops.zoo.cast, (plain, torch.bfloat16)),
        (ops.zoo.split, (v, [1, 2])),
        (ops.zoo.nonzero, (plain,)),
        (ops.zoo.address, (torch.ones(0, 0),)),
        (ops.zoo.iota, (3, torch.float32)),
    ]:
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("imports", ["torch, slopes.ops as ops", "slopes.ops as ops, torch"])
def test_a_first_call_inside_inductor_and_a_saved_export(slopes_site, torch, tmp_path, imports):
    first = f"""
        import {imports}
        class Model(torch.nn.Module):
            def forward(self, x):
                return ops.cube(x + 1, alpha=2).sum(-1)
        x = torch.ones(2, 3, requires_grad=True)
        torch.compile(Model(), fullgraph=True)(x).sum().backward()
        sizes = ({{0: torch.export.Dim("n")}},)
        program = torch.export.export(Model(), (torch.ones(2, 3),), dynamic_shapes=sizes)
        torch.export.save(program, "model.pt2")
        print(x.grad[0].tolist())
    """
    second = f"""
        import {imports}
        print(torch.export.load("model.pt2").module()(torch.zeros(4, 3)).tolist())
    """
    if imports.startswith("torch"):
        assert "[24.0, 24.0, 24.0]" in python(first, slopes_site, cwd=tmp_path)
        assert "[6.0, 6.0, 6.0, 6.0]" in python(second, slopes_site, cwd=tmp_path)
    else:
        eager = first.replace("fullgraph=True", 'fullgraph=True, backend="eager"')
        assert "[24.0, 24.0, 24.0]" in python(eager, slopes_site, cwd=tmp_path)


def test_dynamic_shapes_compile_once(zoo, slopes, torch, compiled):
    from torch._dynamo.testing import CompileCounterWithBackend

    def model(x):
        rows = zoo.concat([x, zoo.twice(X=x)])
        return slopes.cube(rows) + zoo.iota(x.shape[1], "float32", device=x.device)

    counter = CompileCounterWithBackend("aot_eager")
    function = compiled(model, backend=counter, dynamic=True)
    for shape in ((2, 3), (5, 4), (9, 9)):
        x = torch.randn(shape)
        assert torch.equal(function(x), model(x))
    assert counter.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export(zoo, torch, strict):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            zoo.axpy(y, x, 2)
            return zoo.nonzero(y)[0].sum(0)

    n = torch.export.Dim("n")
    example = torch.ones(2, 3), torch.ones(2, 3)
    program = torch.export.export(Model(), example, dynamic_shapes=[{0: n}] * 2, strict=strict)
    assert {"zoo.axpy.default", "zoo.nonzero.default"} <= set(calls_of(program.graph))
    for module in (program.module(), program.run_decompositions().module()):
        y = torch.zeros(4, 3)
        assert module(torch.eye(4, 3), y).tolist() == [2, 2, 2]
        assert torch.equal(y, 2 * torch.eye(4, 3))


def test_tracers_record_the_op(zoo, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    def model(x):
        return zoo.twice(x)

    x = torch.ones(2)
    for traced in (
        make_fx(model)(x),
        make_fx(model, pre_dispatch=True)(x),
        torch.jit.trace(model, x),
    ):
        assert traced(torch.tensor([3.0, 4.0])).tolist() == [6, 8]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_writes_and_effects_are_neither_dropped_nor_merged(zoo, slopes, torch, compiled, backend):
    def model(x, y):
        slopes.note(1, x)
        slopes.note(1, x)
        slopes.bump(x + 1)  # nothing reads it
        slopes.note(2)
        zoo.axpy(y[1:], x[:-1])
        zoo.axpy(y, x)
        return zoo.twice(y, out=x)

    slopes.history()
    function = compiled(model, backend=backend)
    for _ in range(2):
        x, y = torch.ones(3), torch.zeros(3)
        assert function(x, y).tolist() == x.tolist() == [2, 4, 4]
        assert (y.tolist(), slopes.history()) == ([1, 2, 2], 1192)


def test_numbers_come_back_from_a_graph(zoo, torch, compiled):
    def model(x):
        text, half, odd = zoo.describe(x.shape[0], mode="m", device=x.device)
        return text, x * half, odd

    # After torch 2.8, fullgraph=True implies these.
    needed = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(needed if torch.__version__ < "2.9" else {}):
        text, scaled, odd = compiled(model)(torch.ones(3))
    assert (bytes(text.tolist())[:9], scaled.tolist(), odd) == (b"3 -inf 1 ", [1.5] * 3, True)


def test_numpy_calls_stay_numpy_calls(zoo, torch, compiled):
    kinds = []

    def model(x, array):
        kinds.extend([type(zoo.twice(array)), type(zoo.iota(2))])
        return x + 1

    compiled(model, fullgraph=False)(torch.ones(2), np.ones(2))
    assert kinds == [np.ndarray] * 2


def test_a_wrong_call_in_a_graph_has_the_usual_message(zoo, slopes, torch, compiled):
    with pytest.raises(Exception, match=r"'x' must be float32\[\.\.\.\] with \.\.\. = \[2\]"):
        compiled(lambda y, x: zoo.axpy(y, x))(torch.ones(2), torch.ones(3))
    with pytest.raises(opwright.KernelError, match="unlucky"):
        compiled(lambda x: slopes.cube(x, 13))(torch.ones(2))


def test_meta_and_fake_tensors(zoo, slopes, torch):
    from torch._subclasses import FakeTensorMode

    x = torch.ones(4, 3, device="meta", dtype=torch.bfloat16)
    out, sums = zoo.add_bias(x, with_sums=True)
    assert (out.device.type, out.shape, sums.shape, sums.dtype) == (
        "meta",
        (4, 3),
        (4,),
        torch.float32,
    )
    assert zoo.add_bias(x)[1] is None
    assert zoo.iota(3, device=torch.device("meta")).is_meta
    refused(lambda: zoo.add_bias(x, x), "'bias' must be bfloat16[d]")
    refused(lambda: zoo.add_bias(x, torch.ones(3, dtype=x.dtype)), "one device", "'bias' on cpu")
    refused(lambda: zoo.nonzero(x.float()), "'?n' depends on data")
    with FakeTensorMode():
        leaf = torch.ones(2, requires_grad=True)
        slopes.cube(leaf).sum().backward()
        assert leaf.grad.shape == (2,)


def test_vmap(zoo, slopes, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    vmap, x, v = torch.func.vmap, torch.randn(4, 2, 3), torch.randn(3)

    def count(function, *args):
        return sum("slopes." in call for call in calls_of(make_fx(function)(*args).graph))

    def affine(x, scale):
        return slopes.affine(x, scale)[0]

    assert torch.equal(vmap(vmap(slopes.cube), 2, 2)(x), slopes.cube(x))
    assert torch.equal(vmap(affine, (0, None))(x, v), x * v)
    assert count(vmap(affine, (0, None)), x, v) == 1
    assert torch.equal(vmap(affine)(x, x[:, 0]), x * x[:, :1])
    assert count(vmap(affine), x, x[:, 0]) == 4
    assert torch.allclose(vmap(slopes.total)(x), x.sum((1, 2)))
    assert torch.equal(vmap(lambda a: slopes.stack([a, v]))(x[:, 0])[:, 0], x[:, 0])
    y = torch.zeros(2, 4)
    vmap(zoo.axpy, (1, None), None)(y, torch.tensor([1.0, 2.0]))
    assert y.tolist() == [[1] * 4, [2] * 4]
    refused(lambda: vmap(zoo.axpy, (None, 0), None)(v, x[:, 0]), "'y' is written in place")
    refused(lambda: vmap(slopes.positives)(x[0]), "vmap cannot stack 'values'")


def test_func_transforms(slopes, zoo, torch, compiled):
    func, x = torch.func, torch.tensor([[1.0, 2.0], [3.0, 4.0]])

    def loss(x):
        return slopes.cube(x).sum()

    assert torch.equal(func.vmap(func.grad(loss))(x), 3 * x**2)
    assert torch.equal(func.grad(lambda t: func.vmap(torch.ops.slopes.cube)(t).sum())(x), 3 * x**2)
    assert torch.equal(func.jacrev(func.jacrev(loss))(x[0]), torch.diag(6 * x[0]))
    assert torch.equal(compiled(func.vmap(func.grad(loss)))(x), 3 * x**2)
    assert torch.equal(func.functionalize(zoo.twice)(x), 2 * x)
    jacobian = torch.autograd.functional.jacobian(slopes.cube, x[0], vectorize=True)
    assert torch.equal(jacobian, torch.diag(3 * x[0] ** 2))
    with pytest.raises(opwright.GradientError, match="cube declares no 'jvp'"):
        func.jvp(slopes.cube, (x,), (x,))
    with pytest.raises(opwright.GradientError, match="twice declares no 'backward'"):
        func.grad(lambda t: zoo.twice(t).sum())(x)


def test_autocast_widens_what_does_not_fit(slopes, zoo, torch, compiled):
    linear, scale = torch.nn.Linear(3, 3), torch.ones(3)

    def model(x):
        narrow = linear(x)
        return (
            slopes.affine(narrow, scale)[0],
            slopes.affine(narrow, narrow[0].detach())[0],
            slopes.cube(narrow),
        )

    refused(lambda: slopes.affine(scale.bfloat16(), scale), "'scale' must be bfloat16")
    for function in (model, compiled(model)):
        with torch.autocast("cpu", torch.bfloat16):
            results = function(torch.ones(2, 3))
            refused(lambda: slopes.affine(scale.double(), scale), "got float64")
        assert [r.dtype for r in results] == [torch.float32, torch.bfloat16, torch.float32]
        sum(result.sum() for result in results).backward()
        assert linear.weight.grad.dtype == torch.float32


def test_torch_ops_tell_autograd_of_writes(zoo, torch):
    saved = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * saved).sum()
    torch.ops.zoo.axpy(saved, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    refused(lambda: torch.ops.zoo.axpy(saved, saved.clone().requires_grad_()), "records a gradient")


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_export_without_records_of_its_ops_loads(zoo, slopes, torch, monkeypatch, decomposed):
    """Release 0.3.0 wrote none, so each of its nodes is traced again and compared."""
    if decomposed and torch.__version__ < "2.9":
        pytest.skip("torch 2.8 cannot run a decomposed effect that it has loaded")

    class Model(torch.nn.Module):
        def forward(self, x, y):
            slopes.note(1, x)
            zoo.axpy(y, x, 2)
            with torch.autocast("cpu", torch.bfloat16):
                cast = slopes.affine(x.bfloat16(), x[0])[0]
            rows = slopes.cube(zoo.nonzero(y)[0].float())
            return cast, rows, zoo.add_bias(x)[0], zoo.concat([x, y]), *zoo.split(x[0], [1, 2])

    sizes = [{0: torch.export.Dim("n")}] * 2
    program = torch.export.export(
        Model(), (torch.ones(2, 3), torch.ones(2, 3)), dynamic_shapes=sizes
    )
    monkeypatch.setattr("opwright.frameworks.torch.saved.custom_metadata", lambda node: {})
    torch.export.save(program.run_decompositions() if decomposed else program, file := io.BytesIO())
    loaded = torch.export.load(file).run_decompositions().module()
    x = torch.eye(4, 3)
    torch.testing.assert_close(loaded(x, torch.zeros(4, 3)), Model()(x, torch.zeros(4, 3)))
    slopes.history()
