"""The ops of projects/conformance on each back end, as functions of NumPy arrays."""

import contextlib
import functools
import importlib
import shutil
import sys

import numpy as np
import pytest
from support import (
    BASELINE,
    REPOSITORY,
    TESTS,
    build_site,
    copy_project,
    need_module,
    need_tool,
    run,
)

import opwright
from opwright import _native
from opwright.targets.driver import probe_apart

PROJECT = TESTS / "projects/conformance"
LEVELS = ["x86-64", "x86-64-v3", "x86-64-v4"] if BASELINE == "x86-64" else [BASELINE]
BACK_ENDS = [
    *LEVELS,
    "portable",
    "simt",
    "emulated-aarch64",
    pytest.param("gpu", marks=pytest.mark.gpu),
]


def _import(site, name):
    sys.path.append(str(site))
    return importlib.import_module(name)


def _renamed(folder, name):
    project = copy_project(PROJECT, folder)
    with (project / "pyproject.toml").open("a") as file:
        file.write(f'module = "{name}"\n')
    return project


def _without_recording(project):
    """Under kernels/cpu/ the same sources need no `portable` library beside them."""
    shutil.move(project / "kernels/portable", project / "kernels/cpu")
    return project


class Forced:
    def __init__(self, module, target):
        self.module, self.target = module, target

    def __getattr__(self, name):
        def call(*args):
            with opwright.use(self.target):
                return getattr(self.module, name)(*args)

        return call


class Elsewhere:
    """Moves the arguments to a device, and the results and the `mut` arguments back."""

    def __init__(self, module, put, fetch):
        self.module, self.put, self.fetch = module, put, fetch

    def __getattr__(self, name):
        def call(*args):
            function = getattr(self.module, name)
            moved = [self.put(one) if isinstance(one, np.ndarray) else one for one in args]
            results = function(*moved)
            for arg, given, own in zip(
                _native.bound_op(function).op.args, args, moved, strict=True
            ):
                if arg.mut:
                    given[...] = self.fetch(own)
            if isinstance(results, tuple):
                return tuple(map(self.fetch, results))
            return None if results is None else self.fetch(results)

        return call


class BackEnds(contextlib.ExitStack):
    def __init__(self, make_folder):
        super().__init__()
        self.make_folder = make_folder
        self.get = functools.cache(self._get)

    @functools.cached_property
    def site(self):
        return build_site(
            copy_project(PROJECT, self.make_folder("cpu")), "--targets", ",".join(LEVELS)
        )

    @functools.cached_property
    def module(self):
        return _import(self.site, "conformance")

    def _get(self, name):
        if name in (*LEVELS, "portable"):
            if name not in (*opwright.explain(self.module.mixed).usable, "portable"):
                pytest.skip(f"needs a CPU with {name}")
            return Forced(self.module, name)
        return getattr(self, name.replace("-", "_"))()

    def simt(self):
        project = _without_recording(_renamed(self.make_folder("simt"), "on_simt"))
        flags = f"-O1 -DOW_SIMT -include {TESTS}/standins/simt.h"
        flags += " -fsanitize=alignment -fsanitize-undefined-trap-on-error"  # as a GPU does
        return _import(
            build_site(project, "--targets", BASELINE, env={"CXXFLAGS": flags}), "on_simt"
        )

    def emulated_aarch64(self):
        from standins.remote import Remote

        compiler, qemu = need_tool("aarch64-linux-gnu-g++"), need_tool("qemu-aarch64")
        project = _without_recording(copy_project(PROJECT, folder := self.make_folder("aarch64")))
        site = build_site(project, "--machine", "arm64")
        assert next(project.glob("dist/*")).name.endswith("_aarch64.whl")
        flags = ["-Wall", "-Wextra", "-Werror", f"-I{REPOSITORY}/src/opwright/include"]
        run(compiler, *flags, TESTS / "standins/runner.cc", "-o", folder / "runner")
        command = [qemu, "-L", "/usr/aarch64-linux-gnu", folder / "runner"]
        remote = Remote(self.module, site / "conformance", "aarch64", command)
        self.enter_context(remote.process)
        return remote

    def gpu(self):
        if problem := probe_apart().problem:
            pytest.skip(f"needs a GPU: {problem}")
        torch = need_module("torch")
        module = opwright.load(_renamed(self.make_folder("gpu"), "on_gpu"))

        def put(array):
            """With the same strides and alignment, where torch can have them."""
            array = array if min(array.strides, default=0) >= 0 else array.copy()
            strides = [stride // array.itemsize for stride in array.strides]
            shift = array.ctypes.data % 16 // array.itemsize
            span = 1 + sum(max(n - 1, 0) * s for n, s in zip(array.shape, strides, strict=True))
            room = np.zeros(shift + span, array.dtype)
            np.lib.stride_tricks.as_strided(room[shift:], array.shape, array.strides)[...] = array
            memory = (
                torch.from_numpy(room.view("uint8")).cuda().view(getattr(torch, array.dtype.name))
            )
            return memory.as_strided(array.shape, strides, shift)

        def fetch(tensor):
            flat = tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return flat.view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)

        return Elsewhere(module, put, fetch)
