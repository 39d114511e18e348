"""Sharded tensors in real processes, which talk over gloo on this machine's loopback."""

import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run

HERE = Path(__file__).parent


def checks_in(script):
    return re.findall(r"^def (check_\w+)", (HERE / script).read_text(), re.MULTILINE)


@pytest.fixture
def passed_in_all(shards_site, slopes_site):
    """Runs a script for each rank, and gives the checks that every process has passed."""

    def passed(script, words_by_rank, env_by_rank):
        common = {
            "PYTHONPATH": os.pathsep.join(map(str, (shards_site, slopes_site))),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": 1,
        }

        def process(words, env):
            output = run(sys.executable, HERE / script, *words, env=common | env, timeout=600)
            return re.findall(r"^passed (\w+)", output, re.MULTILINE)

        with ThreadPoolExecutor(len(words_by_rank)) as pool:
            first, *others = pool.map(process, words_by_rank, env_by_rank)
        assert all(other == first for other in others)
        return first

    return passed


@pytest.mark.parametrize(
    ("count", "names"),
    [
        (2, [name for name in checks_in("dtensor_checks.py") if name != "check_inductor"]),
        pytest.param(2, ["check_inductor"], marks=pytest.mark.slow),
        pytest.param(4, ["check_two_axes_of_a_mesh"], marks=pytest.mark.slow),
    ],
)
def test_dtensors(passed_in_all, torch, tmp_path, count, names):
    words = [(rank, count, tmp_path / "store", *names) for rank in range(count)]
    assert passed_in_all("dtensor_checks.py", words, [{}] * count) == names


def test_paddles_auto_parallel_tensors(passed_in_all, paddle):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_TRAINERS_NUM": 2,
        "PADDLE_MASTER": address,
        "PADDLE_CURRENT_ENDPOINT": address,
        "PADDLE_TRAINER_ENDPOINTS": f"{address},{address}",
        "MASTER_ADDR": None,
        "MASTER_PORT": None,
    }
    envs = [env | {"PADDLE_TRAINER_ID": rank} for rank in range(2)]
    assert passed_in_all("paddle_checks.py", [(), ()], envs) == checks_in("paddle_checks.py")
