"""Which ops' kernels cannot tell where an element lies.

A kernel that is declared `T[...]` may still work on rows. Only one that is known not to gets
channels-last memory as it lies.
"""

from __future__ import annotations

import functools
import re

from opwright.build import languages
from opwright.project.project import Project
from opwright.util.files import read_text

_READS_SHAPES = re.compile(
    r"\b(shape|strides?|ndim|rows|(flat_)?index|narrow|transpose|reshape|unsqueeze"
    r"|(sum|max|min)_to|cumsum|top_k|gather|scatter(_add)?|temporary_per_row)\s*[(\[<]"
)


def ops_that_ignore_shapes(project: Project) -> set[str]:
    """Of the ops whose every tensor is `T[...]` or `T[]`. It goes by the words in their sources."""

    @functools.cache
    def reads_shapes(path: str) -> bool:
        return bool(_READS_SHAPES.search(read_text(project.root / path, path)))

    blind = {
        op.name
        for op in project.own_ops
        if all(item.name == "..." for param in op.args + op.results for item in param.shape)
    }
    for source in project.sources:
        ops = blind.intersection(registration.op for registration in source.registrations)
        if ops and (source.language is languages.TRITON or any(map(reads_shapes, source.reads))):
            blind -= ops
    return blind
