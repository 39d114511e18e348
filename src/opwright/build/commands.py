"""The compiler and linker command lines that every kind of library shares."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from opwright.build.compiler import environment_flags, level_flags, words_of
from opwright.build.workspace import Workspace, digest
from opwright.errors import BuildError
from opwright.project.settings import Flags
from opwright.targets.names import Target, baseline

# The second line changes no result, and lets loops with sqrt, selects or `omp simd` vectorise.
_OPTIMISE = (
    *("-O3", "-DNDEBUG"),
    *("-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"),
)
_CUDA_LIBRARY = re.compile(
    r":?(lib)?(cu(da|blas|dnn|fft|rand|solver|sparse|tensor|file|libos|pti)|nccl|nv(rtc|idia|Tools|Jit|shmem))"
)
# Linking with these would switch the whole process to flushing denormals.
_NOT_FOR_LINKING = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")


def _preprocessor(space: Workspace, flags: Flags, include_dirs: Sequence[str]) -> list[str]:
    options = [f"-I{folder}" for folder in (*include_dirs, *flags.include_dirs)]
    if flags.defines:  # in a header, because nvcc splits -D at commas and passes it through a shell
        pairs = (
            define.split("=", 1) if "=" in define else (define, "1") for define in flags.defines
        )
        text = "".join(
            f"#undef {name.partition('(')[0]}\n#define {name} {value}\n" for name, value in pairs
        )
        options += ["-include", space.write(f"defines/{digest(text)}.h", text)]
    return options


def host_command(
    space: Workspace, flags: Flags, target: Target, language: str, include_dirs: Sequence[str]
) -> list[str]:
    """Compiles C or C++ for a CPU target, or as the host code of a CUDA target."""
    compiler = space.compiler
    is_cpu = target.device == "cpu"
    own = [*flags.cxx_flags, *environment_flags()]
    if language == "c":
        own = [flag for flag in own if not flag.startswith("-std=")]
    return [
        *compiler.command,
        *("-x", language, "-std=c11" if language == "c" else "-std=c++17"),
        *_OPTIMISE,
        # Errors in OW_KERNEL then point at the user's line.
        *(["-ftrack-macro-expansion=0"] if compiler.family == "gcc" else []),
        *_preprocessor(space, flags, include_dirs),
        *(
            word
            for folder in (() if is_cpu else space.toolkit.include_dirs)
            for word in ("-isystem", folder)
        ),
        *own,
        *compiler.isolation_flags(),
        *level_flags(target if is_cpu else baseline(compiler.machine)),
    ]


def cuda_command(
    space: Workspace, flags: Flags, targets: Sequence[Target], include_dirs: Sequence[str]
) -> list[str]:
    toolkit = space.toolkit
    host = space.cuda_host(flags.nvcc_flags)
    for folder in (*include_dirs, *flags.include_dirs):
        if character := next((c for c in folder if c in ',$`"'), None):
            raise BuildError(
                f"{folder}: nvcc cannot take the character '{character}' in an include path. "
                "Rename it."
            )
    host_flags = [*host.isolation_flags(), *level_flags(baseline(host.machine))]
    # Always -gencode: -arch=sm_90a would add plain PTX too, in which sm_90a's instructions are
    # errors.
    code = [f"-gencode=arch=compute_{t.level}{t.suffix},code={t}" for t in targets]
    return [
        toolkit.nvcc,
        *("-ccbin", host.program, "-x", "cu"),
        *([] if any(re.match(r"--?std\b", flag) for flag in flags.nvcc_flags) else ["-std=c++17"]),
        *([] if any(re.fullmatch(r"-O\d", flag) for flag in flags.nvcc_flags) else ["-O3"]),
        *("-DNDEBUG", "--expt-relaxed-constexpr", "--extended-lambda"),
        # A CUDA 12 build may meet a driver that is too old to unpack this.
        *(["--compress-mode=size"] if toolkit.version >= (13, 0) else []),
        *_preprocessor(space, flags, include_dirs),
        *flags.nvcc_flags,
        f"-Xcompiler={','.join(host_flags)}",
        *code,
    ]


def link_command(space: Workspace, flags: Flags) -> list[str]:
    own = [
        flag for flag in (*flags.cxx_flags, *environment_flags()) if flag not in _NOT_FOR_LINKING
    ]
    return [
        *space.compiler.command,
        "-shared",
        *own,
        *words_of("LDFLAGS"),
        "-fno-lto",
        "-Wl,--as-needed",
    ]


def link_libraries(space: Workspace, flags: Flags, device: str) -> list[str]:
    """A CPU library never links CUDA's, so that it loads where there is no CUDA."""
    folders, names = list(flags.library_dirs), list(flags.libraries)
    if device == "cuda":
        folders += [
            *space.toolkit.library_dirs,
            *(f"{folder}/stubs" for folder in space.toolkit.library_dirs),
        ]
        names = [name for name in names if name != "cudart"] + ["cudart_static", "dl", "rt"]
    else:
        names = [name for name in names if not _CUDA_LIBRARY.match(name)]
    return [*(f"-L{folder}" for folder in folders), *(f"-l{name}" for name in names), "-pthread"]


def linked_files(space: Workspace, flags: Flags) -> list[str]:
    """The project's own libraries, so that a change in one links again."""
    names = [
        file
        for name in flags.libraries
        for file in (f"lib{name}.a", f"lib{name}.so", name.removeprefix(":"))
    ]
    paths = (os.path.join(folder, name) for folder in flags.library_dirs for name in names)
    return [path for path in paths if (space.root / path).is_file()]
