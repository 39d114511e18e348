"""--export tvm-ffi: a folder that TVM-FFI loads, from any language, without opwright."""

from __future__ import annotations

import collections
import shutil
from pathlib import Path

from opwright.build.builder import Built
from opwright.build.languages import CXX
from opwright.build.link import commands
from opwright.build.report import Reporter
from opwright.codegen.tvm_ffi import module_source, refusal
from opwright.dist.tree import write_tree
from opwright.errors import BuildError
from opwright.manifest import Kernel, Library
from opwright.project.project import Project
from opwright.project.settings import Flags
from opwright.schema.model import Op

_Kernels = dict[str, list[tuple[Library, Kernel]]]  # by op


def export_files(project: Project, built: Built, reporter: Reporter) -> dict[str, Path | bytes]:
    """The module comes first."""
    kernels = _exportable_kernels(built, reporter)
    ops = []
    for op in _with_derived_gradients(project, built):
        if reason := refusal(op):
            reporter.note(f"{op.name} is not exported: {reason}")
        elif op.name not in kernels:
            reporter.note(f"{op.name} is not exported: it has no CPU or CUDA kernel")
        else:
            ops.append(op)
    if not ops:
        raise BuildError("--export found no declared op that it can take. Drop it.")
    space = built.space
    name = f"{project.module.replace('.', '_')}.so"
    source = space.write("export/tvm_ffi.cc", module_source(ops, kernels))
    flags = Flags(include_dirs=(f"{space.folder}/include",), cxx_flags=("-O1", "-g0"))
    module = commands.plan_link(
        space,
        f"export/{name}",
        "link the TVM-FFI module",
        command=[*commands.link_command(space, Flags()), "-Wl,-z,defs"],
        libraries=["-ldl", "-pthread"],
        objects=[CXX.plan_ours(space, source, flags, "tvm-ffi")],
    )
    built.run_new_steps()
    files: dict[str, Path | bytes] = {name: module}
    folder = project.module.replace(".", "/")
    for op in ops:
        for library, _ in kernels[op.name]:
            files[library.path] = built.files[f"{folder}/{library.path}"]
            files |= library.backend.notices
    return files


def _with_derived_gradients(project: Project, built: Built) -> list[Op]:
    """The other ops that `backward: auto` adds are interpreted, and only autograd calls them."""
    ops = list(project.ops.values())
    manifests = {manifest.module: manifest for manifest in built.manifests}
    for forward in project.derived_ops:
        if manifest := manifests.get(project.module):
            gradient = manifest.op(forward.name).backward
            assert gradient
            ops.append(manifest.op(gradient))
    return ops


def _exportable_kernels(built: Built, reporter: Reporter) -> _Kernels:
    kernels: _Kernels = collections.defaultdict(list)
    declared = (manifest for manifest in built.manifests if not manifest.is_extension)
    for library in (library for manifest in declared for library in manifest.libraries):
        if library.backend.exports_to_tvm_ffi:
            for kernel in library.kernels:
                kernels[kernel.op].append((library, kernel))
        elif library.backend.has_hardware:
            reporter.note(f"{library.name} is not exported: only CPU and CUDA targets are")
    return kernels


def write_export(folder: Path, files: dict[str, Path | bytes]) -> None:
    """The module and its libraries refer to each other, so the folder is replaced whole."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    write_tree(partial, files)
    if folder.exists():
        shutil.rmtree(folder)
    partial.rename(folder)
