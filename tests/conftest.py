"""Builds that many tests share."""

import importlib
import os
import sys

import pytest
from back_ends import BackEnds
from support import (
    BASELINE,
    REPOSITORY,
    TESTS,
    build_site,
    copy_project,
    need_module,
    need_tool,
    need_toolkit,
    run,
    wheel_in,
)

from opwright.targets.dialects import STANDARD_VARIABLES

for name in [*os.environ]:
    if name.startswith("OPWRIGHT_") or name in (*STANDARD_VARIABLES, "OMP_NUM_THREADS"):
        del os.environ[name]
os.environ |= {"JAX_NUM_CPU_DEVICES": "2", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """The user's own cache is left alone, and the tests share one Paddle shim."""
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("PIP_CACHE_DIR", f"{usual}/pip")
    os.environ.setdefault("HF_HOME", f"{usual}/huggingface")
    os.environ["XDG_CACHE_HOME"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(scope="session")
def zoo_site(tmp_path_factory):
    return build_site(copy_project(TESTS / "projects/zoo", tmp_path_factory.mktemp("zoo")))


@pytest.fixture(scope="session")
def zoo(zoo_site):
    sys.path.append(str(zoo_site))
    return importlib.import_module("zoo.ops")


@pytest.fixture(scope="session")
def slopes_site(tmp_path_factory):
    return build_site(copy_project(TESTS / "projects/slopes", tmp_path_factory.mktemp("slopes")))


@pytest.fixture(scope="session")
def slopes(slopes_site):
    sys.path.append(str(slopes_site))
    return importlib.import_module("slopes.ops")


@pytest.fixture(scope="session")
def sparse_site(tmp_path_factory):
    example = copy_project(REPOSITORY / "examples/sparse_ops", tmp_path_factory.mktemp("sparse"))
    return build_site(example, "--targets", BASELINE)


@pytest.fixture(scope="session")
def sparse_ops(sparse_site):
    sys.path.append(str(sparse_site))
    return importlib.import_module("sparse_ops")


@pytest.fixture(scope="session")
def ladder_site(tmp_path_factory):
    if BASELINE != "x86-64":
        pytest.skip("needs an x86-64 CPU")
    need_toolkit()
    return build_site(copy_project(TESTS / "projects/ladder", tmp_path_factory.mktemp("ladder")))


@pytest.fixture(scope="session")
def back_ends(tmp_path_factory):
    with BackEnds(tmp_path_factory.mktemp) as made:
        yield made


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """Makes the environment of a machine with the given GPUs, such as driver("86,90")."""
    folder = tmp_path_factory.mktemp("driver")
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-soname,libcuda.so.1"]
    run(need_tool("gcc"), *flags, TESTS / "standins/libcuda.c", "-o", folder / "libcuda.so.1")

    def environment(gpus, version=99000, **more):
        return {
            "LD_LIBRARY_PATH": folder,
            "CUDA_VISIBLE_DEVICES": None,
            "STANDIN_GPUS": gpus,
            "STANDIN_DRIVER": version,
            **more,
        }

    return environment


@pytest.fixture(scope="session")
def torch():
    return need_module("torch")


@pytest.fixture(scope="session")
def paddle():
    return need_module("paddle")


@pytest.fixture(scope="session")
def jax():
    return need_module("jax")


@pytest.fixture(scope="session")
def sparse():
    return need_module("scipy.sparse")


@pytest.fixture(scope="session")
def ml_dtypes():
    return need_module("ml_dtypes")


@pytest.fixture(scope="session")
def opwright_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opwright")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, REPOSITORY)
    return wheel_in(folder)
