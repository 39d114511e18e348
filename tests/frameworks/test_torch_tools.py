"""torch.fx.symbolic_trace, AOTInductor, and a float that changes under torch.compile."""

import pickle

import pytest
from support import python, refused

pytestmark = pytest.mark.filterwarnings("ignore")


def test_symbolic_trace_gives_a_graph_that_does_what_the_function_does(zoo, slopes, torch):
    def model(x, total, alpha):
        out, sums, _ = slopes.affine(slopes.cube(x, alpha), x[0].detach())
        zoo.axpy(total, out.detach(), alpha=2)
        return zoo.concat([x.detach(), total]), out, sums

    traced = torch.fx.symbolic_trace(model)
    targets = [node.target for node in traced.graph.nodes]
    assert {slopes.cube, slopes.affine, zoo.axpy, zoo.concat} <= set(targets)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    x = torch.randn(2, 3, requires_grad=True)
    want = model(x, torch.ones(2, 3), 0.5)
    for function in (traced, pickle.loads(pickle.dumps(traced))):
        got = function(x, torch.ones(2, 3), 0.5)
        assert got[2] is None
        torch.testing.assert_close(got[:2], want[:2])
    torch.testing.assert_close(*(torch.autograd.grad(outs[1].sum(), x) for outs in (got, want)))
    refused(lambda: traced(x.int(), torch.ones(2, 3), 0.5), "cube: 'x' must be float32 or float64")


def test_symbolic_trace_of_a_module_with_destinations_and_sizes(zoo, slopes, torch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.full((3,), 2.0))

        def forward(self, x, out):
            slopes.cube(x, out=out)
            return slopes.affine(out, self.scale)[0] + zoo.iota(
                x.shape[1], "float32", device=x.device
            )

    traced = torch.fx.symbolic_trace(Model())
    traced.graph.eliminate_dead_code()
    traced.recompile()
    x = torch.randn(2, 3)
    for function in (traced, torch.compile(traced, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(function(x, torch.empty(2, 3)), 2 * x**3 + torch.arange(3))


def test_a_float_that_changes_compiles_twice_and_no_more(zoo, slopes, torch):
    from torch._dynamo.testing import CompileCounterWithBackend

    def model(x, total, alpha):
        zoo.axpy(total, x.detach(), alpha / 2)
        return slopes.cube(x, alpha)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    x = torch.randn(4, dtype=torch.float32, requires_grad=True)
    for number, alpha in enumerate((0.1, 0.2, 0.3, -4.5, 1e-30, 7.25)):
        total = torch.zeros(4)
        with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
            out = compiled(x, total, alpha)
        want = slopes.cube(x, alpha)
        assert torch.equal(out, want)
        assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (out, want)))
        torch.testing.assert_close(total, alpha / 2 * x.detach())


@pytest.mark.slow
def test_a_float_from_a_tensor_survives_export(slopes_site, slopes, torch, tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x, alpha):
            return slopes.cube(x, alpha.item())

    program = torch.export.export(Model(), (torch.ones(2), torch.tensor(2.0)))
    torch.export.save(program, tmp_path / "model.pt2")
    code = """
        import torch, slopes.ops
        print(torch.export.load("model.pt2").module()(torch.ones(2), torch.tensor(5.0)).tolist())
    """
    assert "[5.0, 5.0]" in python(code, slopes_site, cwd=tmp_path)


@pytest.mark.slow
def test_a_changing_float_under_inductor_and_from_its_cache(slopes_site, torch, tmp_path):
    code = """
        import torch, slopes.ops as ops
        from torch._dynamo.utils import counters
        cube = torch.compile(lambda x, alpha: ops.cube(x, alpha), fullgraph=True)
        x = torch.ones(1, dtype=torch.float64, requires_grad=True)
        for number, alpha in enumerate((0.5, 0.25, 0.1, 3.0)):
            with torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"):
                out = cube(x, alpha)
            assert (out.item(), torch.autograd.grad(out, x)[0].item()) == (alpha, 3 * alpha)
        print("misses:", counters["inductor"]["fxgraph_cache_miss"])
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path}
    assert "misses: 0" not in python(code, slopes_site, env=env)
    assert "misses: 0" in python(code, slopes_site, env=env)


def test_an_aotinductor_package_runs_in_a_fresh_process(zoo_site, slopes_site, torch, tmp_path):
    model = """
        class Model(torch.nn.Module):
            def forward(self, x):
                total = x + 1
                zoo.axpy(total, slopes.cube(x, 2.0))
                out, _, peak = slopes.affine(total, x[0])
                return zoo.concat([out, zoo.cast(x, torch.float16).float()]), peak
    """
    make = """
        sizes = ({0: torch.export.Dim("n")},)
        program = torch.export.export(Model(), (torch.ones(2, 3),), dynamic_shapes=sizes)
        torch._inductor.aoti_compile_and_package(program, package_path="model.pt2")
    """
    use = """
        x = torch.randn(5, 3)
        torch.testing.assert_close(torch._inductor.aoti_load_package("model.pt2")(x), Model()(x))
        print("equal")
    """
    imports = "\n        import zoo.ops as zoo, slopes.ops as slopes, torch, torch._inductor"
    python(imports + model + make, zoo_site, slopes_site, cwd=tmp_path)
    assert "equal" in python(imports + model + use, zoo_site, slopes_site, cwd=tmp_path)
