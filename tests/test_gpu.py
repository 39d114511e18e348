"""Real launches. These need only torch, nvcc and a GPU: scripts/gpu runs them."""

import sys

import pytest
from support import REPOSITORY, TESTS, build_site, copy_project, run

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


def test_a_failed_launch_is_raised_and_the_next_one_works(gpus, ladder, torch):
    x = torch.zeros(8, device="cuda")
    with pytest.raises(opwright.KernelError, match="CUDA error"):
        ladder.fill(x, threads=5000)
    ladder.fill(x)
    assert x.tolist() == [gpus[0]] * 8


def test_the_examples_kernels(gpus, tmp_path):
    project = copy_project(REPOSITORY / "examples/llm_ops", tmp_path)
    site = build_site(project, "--targets", "native")
    output = run(sys.executable, "-m", "pytest", "-m", "gpu", cwd=project, env={"PYTHONPATH": site})
    assert "skipped" not in output.splitlines()[-1]
