"""Real launches. These need only torch, nvcc and a GPU: scripts/gpu runs them."""

import re
import sys

import pytest
from support import REPOSITORY, TESTS, build_site, cli, copy_project, python, run

import opwright
from opwright.targets.driver import probe_apart

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpus():
    probe = probe_apart()
    if probe.problem:
        pytest.skip(f"needs a GPU: {probe.problem}")
    return [arch for arch, _ in probe.gpus]


@pytest.fixture(scope="module")
def ladder(gpus, tmp_path_factory):
    return opwright.load(copy_project(TESTS / "projects/ladder", tmp_path_factory.mktemp("ladder")))


@pytest.fixture(scope="module")
def example_folder(gpus, tmp_path_factory):
    return copy_project(REPOSITORY / "examples/llm_ops", tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def example(example_folder):
    return opwright.load(example_folder)


def test_each_gpu_runs_its_own_code_and_the_current_one_stays(gpus, ladder, torch):
    for ordinal, arch in enumerate(gpus):
        x = torch.zeros(1000, device=f"cuda:{ordinal}")
        ladder.fill(x)
        assert x.unique().tolist() == [arch]
        assert bytes(ladder.where(x).tolist()).decode().split()[-1].rstrip("a") == f"sm_{arch}"
        assert torch.cuda.current_device() == 0


def test_a_kernel_gets_the_current_stream_and_device_scratch(ladder, torch):
    x = torch.zeros(1, device="cuda")
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        with torch.cuda.stream(stream):
            seen, scratch = ladder.context(x)
        assert seen == stream.cuda_stream
        blocks = torch.cuda.memory_snapshot()
        assert any(0 <= scratch - block["address"] < block["total_size"] for block in blocks)


def test_a_launch_is_captured_by_a_cuda_graph(gpus, ladder, torch):
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    ladder.fill(x)
    with torch.cuda.graph(graph):
        ladder.fill(x)
    x.zero_()
    graph.replay()
    assert x.tolist() == [gpus[0]] * 8


def test_a_training_step_is_captured_and_compiled(gpus, example, torch):
    x = torch.randn(64, 256, device="cuda", requires_grad=True)
    weight = torch.randn(256, device="cuda", requires_grad=True)

    def step(norm):
        return torch.autograd.grad(norm(x, weight).square().sum(), [x, weight])

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        step(example.rms_norm)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        captured = step(example.rms_norm)
    graph.replay()
    want = step(lambda x, w: torch.nn.functional.rms_norm(x, [256], w, 1e-6))
    compiled = torch.compile(
        lambda x, w: example.rms_norm(x, w), fullgraph=True, mode="reduce-overhead"
    )
    for got in (captured, step(compiled)):
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)


def test_opwright_test_passes_the_example_on_the_gpu(gpus, example_folder):
    output = cli("test", example_folder, "--targets", "native", "--frameworks", "torch,jax")
    assert re.search(r"^rms_norm_grad +passed +passed +passed", output, re.M)


def test_a_failed_launch_is_raised_and_the_next_one_works(gpus, ladder, torch):
    x = torch.zeros(8, device="cuda")
    with pytest.raises(opwright.KernelError, match="CUDA error"):
        ladder.fill(x, threads=5000)
    ladder.fill(x)
    assert x.tolist() == [gpus[0]] * 8


def test_the_examples_kernels(example_folder):
    project = example_folder
    site = build_site(project, "--targets", "native")
    output = run(sys.executable, "-m", "pytest", "-m", "gpu", cwd=project, env={"PYTHONPATH": site})
    assert "skipped" not in output.splitlines()[-1]


def test_checks_and_recordings_reach_gpu_memory(gpus, tmp_path, torch):
    site = build_site(copy_project(TESTS / "projects/faults", tmp_path), "--targets", "native")
    code = "import faults, torch; faults.root(torch.tensor([4.0, -1], device='cuda'))"
    env = {"OPWRIGHT_CHECK": "nan,bounds", "OPWRIGHT_RECORD": tmp_path / "calls"}
    assert "it made a NaN, in out[1]" in python(code, site, env=env, status=1)
    env = {"PYTHONPATH": site, "OPWRIGHT_CHECK": 0}
    output = cli("replay", tmp_path / "calls", "--compare", "cpu", env=env)
    assert "on sm_" in output
    assert output.count("out = float32[2] {2, nan}") == 2
