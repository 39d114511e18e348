"""Builds that many tests share."""

import importlib
import os
import sys

import pytest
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


@pytest.fixture(scope="session")
def zoo_site(tmp_path_factory):
    return build_site(copy_project(TESTS / "projects/zoo", tmp_path_factory.mktemp("zoo")))


@pytest.fixture(scope="session")
def zoo(zoo_site):
    sys.path.append(str(zoo_site))
    return importlib.import_module("zoo.ops")


@pytest.fixture(scope="session")
def ladder_site(tmp_path_factory):
    if BASELINE != "x86-64":
        pytest.skip("needs an x86-64 CPU")
    need_toolkit()
    return build_site(copy_project(TESTS / "projects/ladder", tmp_path_factory.mktemp("ladder")))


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
def ml_dtypes():
    return need_module("ml_dtypes")


@pytest.fixture(scope="session")
def opwright_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opwright")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, REPOSITORY)
    return wheel_in(folder)
