"""The blocks of text that `opwright inspect` prints. One with nothing to show is empty."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from opwright.backends.base import Hardware
from opwright.inspection.outcomes import ops_by_gpu, outcomes_on
from opwright.manifest import Kernel, Library, Manifest
from opwright.util.text import show_size, table

_MOST_SOURCES = 10


def contents(manifest: Manifest) -> str:
    rows = [("Target", "Ops", "Size", "CUDA", "Images", "Library")]
    for library in manifest.libraries:
        rows.append(
            (
                f"{library.name} (debug)" if library.debug else library.name,
                manifest.coverage_of(library),
                show_size(library.bytes),
                library.toolkit or "-",
                ", ".join(library.images) or "-",
                f"{library.path}, in {library.part}" if library.part else library.path,
            )
        )
    title = (
        f"{manifest.module}, from {manifest.distribution} {manifest.version}, built with opwright "
        f"{manifest.built_with}"
    )
    if linkage := manifest.libraries[0].framework if manifest.libraries else None:
        title += f"\nNeeds {linkage.name} {linkage.version}"
        if linkage.stable:
            title += " or later"
        if linkage.python:
            title += f" and {linkage.python}"
    return f"{title}\n\n{table(rows)}"


def by_source(manifest: Manifest) -> str:
    columns = {
        library.path.removeprefix("lib-").removesuffix(".so"): library.sources
        for library in manifest.libraries
        if library.sources
    }
    if not columns:
        return ""
    totals = collections.Counter[str]()
    for column in columns.values():
        totals.update(column)
    ordered = [name for name, _ in totals.most_common()]
    sources_by_row = {name: [name] for name in ordered[:_MOST_SOURCES]}
    if rest := ordered[_MOST_SOURCES:]:
        sources_by_row[f"{len(rest)} more"] = rest
    rows = [("Source", "All", *columns)]
    for title, names in sources_by_row.items():
        sizes = [sum(column.get(name, 0) for name in names) for column in columns.values()]
        rows.append((title, *(show_size(size) if size else "-" for size in (sum(sizes), *sizes))))
    return f"Code and data, by source:\n\n{table(rows)}"


def by_gpu(manifest: Manifest) -> str:
    matrix = ops_by_gpu(manifest)
    if not matrix:
        return ""
    rows = [("Op", *next(iter(matrix.values())))]
    rows += [(name, *(target or "-" for target in row.values())) for name, row in matrix.items()]
    return f"The target that runs on each GPU:\n\n{table(rows)}"


def selection(manifest: Manifest, devices: Sequence[Hardware], is_here: bool) -> str:
    rows = [("Op", "Target", "Kernel")]
    notes: list[str] = []
    refused = collections.defaultdict(list)
    for name, outcome in outcomes_on(manifest, devices, is_here).items():
        if outcome.winner:
            library, kernel = outcome.winner
            rows.append((name, kernel.target, kernel.source))
            notes += _notes(manifest, library, kernel)
        else:
            rows.append((name, "none", "-"))
            refused[outcome.why_not].append(name)
    title = f"On {' and '.join(map(str, devices))}{devices[0].details}"
    title += ":" if manifest.is_extension else ", for each op's first dtypes:"
    refusals = [f"{', '.join(names)}:\n{why}" for why, names in refused.items()]
    return "\n\n".join([title, table(rows), *dict.fromkeys(notes), *refusals])


def _notes(manifest: Manifest, library: Library, kernel: Kernel) -> Iterator[str]:
    if library.part:
        extra = f"{manifest.distribution}[{library.target(kernel.target).family}]"
        yield f"{kernel.target} needs the part {library.part}: pip install '{extra}'"
    if sum(kernel.target in other.targets for other in manifest.libraries) > 1:
        yield f"{kernel.target} comes from {library.path}"
