"""Lists of targets: our own spelling, and each other tool's in the variable that tool reads."""

from __future__ import annotations

import re
from collections.abc import Callable

from opwright.targets.names import TargetError, parse_target

# A target, `native`, `all` or `all-major` in our spelling; or several targets that share a library.
Entry = str | list[str]

STANDARD_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "PADDLE_CUDA_ARCH_LIST", "CUDAARCHS")

_TORCH_NAMES = {
    "kepler": "3.5+PTX",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2+PTX",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+PTX",
    "volta": "7.0+PTX",
    "volta+tegra": "7.2",
    "turing": "7.5+PTX",
    "ampere": "8.0 8.6+PTX",
    "ampere+tegra": "8.7",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0 10.3 12.0 12.1+PTX",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+PTX",
}
_PADDLE_NAMES = _TORCH_NAMES | {"blackwell": "10.0 12.0+PTX", "blackwell+tegra": "10.1"}


def split_list(text: str) -> list[Entry]:
    """Targets between commas, semicolons or spaces. Brackets inside the list make a group."""
    tokens = re.findall(r"""[][]|[^][\s,;"']+""", re.sub(r"\s*\+\s*", "+", text))
    if tokens[:1] == ["["] and tokens[-1] == "]" and _is_outer_pair(tokens):
        tokens = tokens[1:-1]
    entries: list[Entry] = []
    group: list[str] | None = None
    for token in tokens:
        if token == "[" and group is None:
            entries.append(group := [])
        elif token == "]" and group:
            group = None
        elif token in "[]":
            raise TargetError(
                f"'{text}' has a stray or empty bracket. Write a group as sm_86,[sm_80,sm_90a]."
            )
        else:
            (entries if group is None else group).append(token)
    if group is not None:
        raise TargetError(f"'{text}' has a bracket that is never closed. Close it.")
    return [entry for written in entries for entry in _ungrouped(written)]


def _is_outer_pair(tokens: list[str]) -> bool:
    """`[80, 90]` is a list of two, as in JSON, while `[80,86],[89,90]` is two groups."""
    inner = [token for token in tokens[1:-1] if token in "[]"]
    return not inner or inner[0] == "["


def _ungrouped(entry: Entry) -> list[Entry]:
    """Reads `sm_80+sm_90a`, which is how the build prints a group."""
    if isinstance(entry, str) and re.search(r"\+(sm|compute)", entry, re.IGNORECASE):
        return [re.split(r"\+(?=sm|compute)", entry, flags=re.IGNORECASE)]
    return [entry]


def _torch(word: str, names: dict[str, str] = _TORCH_NAMES) -> str:
    if found := re.fullmatch(r"([\d.]+[af]?)\([\d.]+\)(\+ptx)?", word):
        return found[1] + (found[2] or "")
    return names.get(word, {"auto": "native", "common": "all-major"}.get(word, word))


def _cmake(word: str) -> str:
    if word in ("all", "all-major", "native"):
        return word
    if word.endswith("-virtual"):
        return f"compute_{word.removesuffix('-virtual')}"
    return (
        word.removesuffix("-real") if word.endswith("-real") else f"{word.removesuffix('+ptx')}+ptx"
    )


def _flashinfer(word: str) -> str:
    target = parse_target(word)
    if target.suffix or target.level < 90:
        return word
    return word + ("f" if target.level == 120 else "a")


_DIALECTS: dict[str, Callable[[str], str]] = {
    "TORCH_CUDA_ARCH_LIST": _torch,
    "PADDLE_CUDA_ARCH_LIST": lambda word: _torch(word, _PADDLE_NAMES),
    "CUDAARCHS": _cmake,
    "CMAKE_CUDA_ARCHITECTURES": _cmake,
    "FD_BUILDING_ARCS": lambda word: {"90": "90a", "100": "100a"}.get(word, word),
    "FLASHINFER_CUDA_ARCH_LIST": _flashinfer,
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES": lambda word: re.sub(r"^compute_(.*)", r"\1+ptx", word),
}


def read_variable(name: str, value: str) -> list[Entry]:
    """The CUDA targets that an arch variable asks for. An empty list means the visible GPUs."""
    translate = _DIALECTS.get(name, lambda word: word)
    entries: list[Entry] = []
    for entry in split_list(value.lower()) or ["native"]:
        if isinstance(entry, str):
            entries += translate(entry).split()
        else:
            entries.append([part for word in entry for part in translate(word).split()])
    return entries
