"""Which kernel wins for each target, op and dtype, and what is left without one."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from opwright import backends
from opwright.backends.cpu import x86_64
from opwright.backends.targets import Group, Target
from opwright.build.link.binary import Binary, Record
from opwright.codegen.signatures import expected_signature, signature_hash
from opwright.errors import MOST_SHOWN, BuildError, fail_on, suggest
from opwright.manifest import Kernel, Library
from opwright.project.project import Project
from opwright.project.scan import Registration
from opwright.project.sources import Source
from opwright.schema.model import Op
from opwright.schema.wiring import Mode
from opwright.schema.wiring_checks import gradient_combinations
from opwright.util.text import first_few

_Covered = dict[tuple[str, str], set[int]]  # the combinations of each op on each target


def _without_kernels(project: Project, having: Collection[str]) -> Iterator[str]:
    undeclared = [use for use in project.registrations if use.op not in project.ops]
    for number, op in enumerate(op for op in project.own_ops if op.name not in having):
        # Each search goes through all of those, and later ones would not be shown.
        yield _no_kernel(op, undeclared if number < MOST_SHOWN else ())


def _no_kernel(op: Op, undeclared: Sequence[Registration]) -> str:
    for registration in undeclared:
        if hint := suggest(registration.op, [op.name]):
            return (
                f"{registration.at}: OW_KERNEL names '{registration.op}', which is not declared, "
                f"and {op.name} has no kernel. {hint}"
            )
    expected = expected_signature(op)
    function = expected.partition("void ")[2].partition("(")[0]
    return (
        f"{op.at}: {op.name} has no kernel. In kernels/portable/, cpu/ or cuda/, write\n"
        f"  {expected} {{ ... }}\n  OW_KERNEL({op.name}, {function});"
    )


def check_sources(project: Project) -> None:
    """Fail before compiling, if some op is registered nowhere."""
    registered = {registration.op for registration in project.registrations}
    fail_on(_without_kernels(project, registered))
    if project.extended and not registered:
        raise BuildError(
            "pyproject.toml: the project extends another, and has no kernel under kernels/. "
            "Add one."
        )


def _unbuilt(project: Project, targets: Sequence[Target]) -> list[Source]:
    return [source for source in project.sources if not any(map(source.is_for, targets))]


def unbuilt_sources(project: Project, targets: Sequence[Target]) -> Iterator[str]:
    by_need = collections.defaultdict(list)
    for source in _unbuilt(project, targets):
        if source.backend in map(backends.of, targets):
            by_need[" and ".join(map(str, source.minimums))].append(source.path)
        else:
            by_need[source.backend.name].append(source.path)
    for need, paths in by_need.items():
        listed = ", ".join(paths[:3])
        if len(paths) > 3:
            listed += f" and {len(paths) - 3} more"
        yield f"{listed} {'is' if len(paths) == 1 else 'are'} not built: no target is for {need}"


def winners(project: Project, group: Group, binary: Binary) -> list[Kernel]:
    sources = {source.path: source for source in project.sources}
    fail_on(_wrong_records(project, group[0], binary))
    kernels = []
    problems = []
    for target in group:
        records = [record for record in binary.records if sources[record.source].is_for(target)]
        records.sort(key=lambda record: sources[record.source].rank, reverse=True)
        best: dict[tuple[str, int], Record] = {}  # by op and combination
        for record in records:
            source = sources[record.source]
            won = []
            ties = []
            for combination in sorted(record.combinations):
                winner = best.setdefault((record.op, combination), record)
                if winner is record:
                    won.append(combination)
                elif sources[winner.source].rank == source.rank:
                    ties.append(_tie(project.ops[record.op], combination, record, winner))
            problems += ties[:1]
            if won:
                kernels.append(_kernel(source, record, target, won))
        if not best:
            problems.append(
                f"{target} was asked for, but no kernel was compiled for it. "
                "Add one, or remove the target."
            )
    fail_on(problems)
    return kernels


def _wrong_records(project: Project, target: Target, binary: Binary) -> Iterator[str]:
    paths = {source.path for source in project.sources}
    for record in binary.records:
        op = project.ops.get(record.op)
        if record.source not in paths or op is None or record.signature != signature_hash(op):
            yield (
                f"{binary.path} holds a kernel from {record.at} that this project does not "
                "declare. Delete the build folder."
            )
        elif record.cpu_level > target.cpu_level:
            yield (
                f"{record.source} was compiled with instructions of {x86_64(record.cpu_level)} for "
                f"the target {target}. Remove flags such as -mavx2 from cxx-flags and CXXFLAGS, "
                "and use a target folder."
            )


def _with(types: str) -> str:
    return f" with {types}" if types else ""


def _tie(op: Op, combination: int, record: Record, other: Record) -> str:
    return (
        f"{record.at}: {op.name}{_with(op.types_text(combination))} has an equally specific "
        f"kernel at {other.at}. Remove one, narrow their dtypes, or move one into a target folder."
    )


def _kernel(source: Source, record: Record, target: Target, combinations: list[int]) -> Kernel:
    written = _registration(source, record)
    return Kernel(
        record.op,
        target.name,
        combinations,
        source=record.at,
        record=record.index,
        signature=record.signature,
        rank=list(source.rank),
        function=written.function if written else None,
        definition=written.definition if written else None,
    )


def _registration(source: Source, record: Record) -> Registration | None:
    """The last at or before the record's line: compilers differ on a long OW_KERNEL's line."""
    own = [use for use in source.registrations if use.op == record.op and use.function]
    for use in reversed(own):
        file, _, line = use.at.rpartition(":")
        if file == record.file and int(line) <= record.line:
            return use
    return own[-1] if own else None


def gaps(
    project: Project, targets: Sequence[Target], libraries: Iterable[Library]
) -> Iterator[str]:
    """Notes on what the targets lack. Raises for an op whose every kernel was compiled away."""
    covered: _Covered = collections.defaultdict(set)
    for library in libraries:
        for kernel in library.kernels:
            covered[kernel.op, kernel.target].update(kernel.combinations)
    having = {op for op, _ in covered}
    for source in _unbuilt(project, targets):
        having.update(use.op for use in source.registrations if use.certain)
    fail_on(_without_kernels(project, having))
    # Where a plugin's device lacks a kernel, it falls back to another.
    without_fallback = [target for target in targets if not backends.of(target).runs_programs]
    fail_on(_gradients_without_kernels(project, without_fallback, covered))
    registered = {registration.op for registration in project.registrations}
    for op in project.own_ops:
        if op.name not in registered:  # it is derived, and its forward op has the notes
            continue
        lacking = collections.defaultdict(list)
        for target in targets:
            have = covered[op.name, target.name]
            missing = [index for index in range(len(op.combinations)) if index not in have]
            if not have:
                lacking[""].append(target.name)
            elif missing:
                lacking[first_few(list(map(op.types_text, missing)), 6, "; ")].append(target.name)
        for types, names in lacking.items():
            yield f"{op.name}{_with(types)} has no kernel for {', '.join(names)}"


def _gradients_without_kernels(
    project: Project, targets: Sequence[Target], covered: _Covered
) -> Iterator[str]:
    for op, mode in itertools.product(project.own_ops, Mode):
        name = mode.op_named_by(op)
        if name is None:
            continue
        backward = project.ops[name]
        needed = gradient_combinations(op, backward, mode)
        lacking = collections.defaultdict(list)
        for target in targets:
            wanted = {needed[index] for index in covered[op.name, target.name] if index in needed}
            if missing := sorted(wanted - covered[backward.name, target.name]):
                lacking["; ".join(map(backward.types_text, missing[:6]))].append(target.name)
        failing = "training" if mode is Mode.REVERSE else "forward mode"
        for types, names in lacking.items():
            yield (
                f"{backward.at}: {backward.name}{_with(types)} has no kernel for "
                f"{', '.join(names)}, where {op.name} has one, so {failing} would fail there. "
                f"Add the {mode.noun} kernel, or narrow {op.name}'s."
            )
