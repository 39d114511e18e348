"""The rules that relate one part of a declaration to another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opwright.errors import suggest
from opwright.schema.dtypes import CSR_INDICES
from opwright.schema.expressions import linear_names
from opwright.schema.model import Condition, Dim, Expr, Item, Kind, Op, Param
from opwright.schema.sorts import SORT_OF_KIND, TRUTH, Sort, sort_of
from opwright.schema.source import Location, Mistake, Problems

_Fault = tuple[Location, str]


def check_op(
    op: Op,
    keys: dict[str, Location],
    variables: dict[str, Location],
    unread: set[str],
    problems: Problems,
) -> None:
    """Report what is wrong with `op`.

    `unread` holds the words of the parts that could not be parsed. A fault that one of those might
    cure is not reported, so that one typo gives one message.
    """
    faults = [
        *_arguments(op),
        *_results(op),
        *_variables(op, {v: at for v, at in variables.items() if v not in unread}, bool(unread)),
        *_Names(op, unread).faults(),
    ]
    if op.backward and (written := [arg.name for arg in op.args if arg.mut]):
        advice = "Remove 'backward', or return a new tensor."
        faults.append(
            (
                keys["backward"],
                f"an op that writes '{written[0]}' in place has no gradient. {advice}",
            )
        )
    if op.infer and not unread and not any(result.tensor for result in op.results):
        faults.append(
            (keys["infer"], "'infer' gives the shapes of results, and none is a tensor. Remove it.")
        )
    for at, message in faults:
        problems.add(at, f"{op.name}: {message}")


def _arguments(op: Op) -> Iterator[_Fault]:
    defaulted = None
    for arg in op.args:
        subject = f"argument '{arg.name}'"
        if arg.condition:
            yield (
                arg.at,
                f"{subject} has an 'if', which only results take. Write '| None' for an optional.",
            )
        if arg.tensor and arg.tensor.dynamic:
            yield arg.at, f"{subject} has a '?' size, which only results take. Drop the '?'."
        if arg.has_default:
            defaulted = arg.name
        elif defaulted:
            yield (
                arg.at,
                f"{subject} has no default but follows '{defaulted}', which has. "
                "Move it up, or give it one.",
            )
        if arg.kind is Kind.DTYPE and arg.default is not None:
            allowed = dict.fromkeys(c[op.variables.index(arg.variable)] for c in op.combinations)
            if allowed and arg.default not in allowed:
                yield (
                    arg.at,
                    f"{subject} defaults to {arg.default}. Use one of: {', '.join(allowed)}.",
                )


def _results(op: Op) -> Iterator[_Fault]:
    for result in op.results:
        subject, tensor = f"result '{result.name}'", result.tensor
        if any(arg.name == result.name for arg in op.args):
            yield (
                result.at,
                f"{subject} has an argument's name. "
                + (
                    f"Rename the argument, as to 'g', and write 'aliases: {{{result.name}: g}}'."
                    if result.name.endswith("_grad")
                    else "Rename it, or drop it and make the argument 'mut'."
                ),
            )
        if result.optional or result.has_default:
            yield (
                result.at,
                f"{subject} cannot have '| None' or a default. "
                "Write 'if CONDITION' after its type.",
            )
        if (not tensor or tensor.dynamic or tensor.csr) and result.name in dict(
            op.aliases
        ).values():
            yield (
                result.at,
                f"{subject} has an alias, which would take its destination, and the kernel makes "
                "it. Remove the alias.",
            )
        if tensor is None:
            if result.kind not in (Kind.INT, Kind.FLOAT, Kind.BOOL):
                yield (
                    result.at,
                    f"{subject} is a {result.kind.value}. Return a tensor, int, float or bool.",
                )
            elif result.condition:
                yield result.at, f"{subject} has an 'if', which only tensors take. Remove it."
            continue
        if any(result.name in item.names() for arg in op.args for item in arg.shape):
            yield result.at, f"{subject} has the name of a size. Rename one of them."
        if tensor.mut:
            yield (
                result.at,
                f"{subject} is 'mut', which is for arguments. Remove 'mut', or move it to 'args'.",
            )
        unsized = [item.text for item in tensor.shape if item.kind in (Dim.ANY, Dim.ANY_RUN)]
        if tensor.dynamic and (unsized or result.kind is Kind.TENSORS):
            yield (
                result.at,
                f"{subject} has a '?' size, which cannot go with '_' or in a list. "
                "Name every size of one tensor.",
            )
        elif unsized and not op.infer:
            yield (
                result.at,
                f"{subject} has the size '{unsized[0]}'. "
                "Use a size of an argument, '?n', or an 'infer' function.",
            )
        elif result.kind is Kind.TENSORS and not op.infer:
            yield (
                result.at,
                f"{subject} is a list of unknown length. "
                "Add an 'infer' function that returns its shapes.",
            )


def _variables(op: Op, variables: dict[str, Location], incomplete: bool) -> Iterator[_Fault]:
    in_tensors = {
        p.tensor.element for p in op.args + op.results if p.tensor and not p.tensor.compute
    }
    indices = {p.tensor.index for p in op.args + op.results if p.tensor}
    in_tensors |= indices
    given = {arg.variable or (arg.tensor.element if arg.tensor else "") for arg in op.args}
    given |= {arg.tensor.index for arg in op.args if arg.tensor}
    known = [i for i, name in enumerate(op.variables) if name in given]
    for name, at in variables.items():
        index = op.variables.index(name)
        others = [c[index] for c in op.combinations if c[index] not in CSR_INDICES]
        if name in indices and others:
            yield (
                at,
                f"'{name}' is the index type of a sparse matrix, and lists {others[0]}. "
                "List int32, int64 or both.",
            )
        if name not in in_tensors:
            if not incomplete:
                yield (
                    at,
                    f"the type variable '{name}' occurs in no tensor. "
                    f"Use it, as in '{name}[n]', or remove it.",
                )
        elif not incomplete and _distinct(op, known) < _distinct(op, [*known, index]):
            yield (
                at,
                f"no argument fixes the type variable '{name}'. Add an attribute 'dtype: "
                f"dtype[{name}]'.",
            )


def _distinct(op: Op, columns: list[int]) -> int:
    return len({tuple(combination[i] for i in columns) for combination in op.combinations})


class _Names:
    """Every name in a shape or condition must have one meaning, and a way to get its value."""

    def __init__(self, op: Op, unread: set[str]) -> None:
        self.op, self.unread = op, unread
        self.scope = {arg.name: SORT_OF_KIND[arg.kind] for arg in op.args}
        items = [item for arg in op.args for item in arg.shape]
        for item in items:
            if item.kind in (Dim.SIZE, Dim.RUN):
                self.scope.setdefault(item.name, Sort.RUN if item.is_run else Sort.INT)
        for name in (name for item in items for name in item.names()):
            self.scope.setdefault(name, Sort.RUN if name == "..." else Sort.INT)
        self.fixed = {arg.name for arg in op.args} | unread
        while self._fix_more():
            pass

    def _open_runs(self, arg: Param) -> list[Item]:
        runs = [item for item in arg.shape if item.is_run]
        return [i for i in runs if i.kind is Dim.ANY_RUN or not self.fixed.issuperset(i.names())]

    def _fix_more(self) -> bool:
        """One round of what the solver does when every optional is present."""
        before = len(self.fixed)
        for item in (
            i for arg in self.op.args if len(self._open_runs(arg)) <= 1 for i in arg.shape
        ):
            unknown = set(item.names()) - self.fixed
            if item.expr is None or (
                item.kind is Dim.EXPR
                and len(unknown) == 1
                and unknown <= set(linear_names(item.expr))
            ):
                self.fixed |= unknown
        return len(self.fixed) > before

    def faults(self) -> Iterator[_Fault]:
        op = self.op
        for arg in op.args:
            if len(runs := self._open_runs(arg)) > 1:
                both = " and ".join(f"'{item.text}'" for item in runs)
                yield (
                    arg.at,
                    (
                        f"argument '{arg.name}' has the runs {both}, and nothing "
                        "says where one ends. "
                        "Keep one, or fix the others with another argument."
                    ),
                )
            else:
                yield from self._shape(arg, f"argument '{arg.name}'")
        for result in op.results:
            yield from self._shape(result, f"result '{result.name}'")
            if result.condition:
                yield from self._condition(result.condition, f"result '{result.name}'", {})
        destinations = {r.name: Sort.TENSOR for r in op.results if r.kind is Kind.TENSOR}
        for condition in op.require:
            yield from self._condition(condition, f"the condition '{condition.text}'", destinations)

    def _shape(self, param: Param, subject: str) -> Iterator[_Fault]:
        for item in param.shape:
            try:
                self._item(item)
            except Mistake as mistake:
                yield param.at, f"{subject} {mistake}"

    def _item(self, item: Item) -> None:
        if item.kind is Dim.DYNAMIC and item.name in self.scope:
            raise Mistake(
                f"has '{item.text}', but an argument fixes '{item.name}'. "
                "Drop the '?', or rename it."
            )
        if (item.expr is None and not item.names()) or not self._resolved(item.names(), {}):
            return
        sort = sort_of(item.expr or Expr("name", value=item.name), self.scope)
        wanted = Sort.RUN if item.is_run else Sort.INT
        if sort is wanted:
            return
        hint = {
            Sort.RUN: f"Write '*{item.text}' to splice it in.",
            Sort.INT: "Drop the '*', or use another name.",
            Sort.FLOAT: "Sizes are integers: use '//' or cdiv(a, b), and 'int' attributes.",
        }.get(sort, "Use another name for the size.")
        raise Mistake(
            f"has '{item.text}', which is {sort.value}, where it needs {wanted.value}. {hint}"
        )

    def _condition(
        self, condition: Condition, subject: str, extra: dict[str, Sort]
    ) -> Iterator[_Fault]:
        try:
            if self._resolved(condition.expr.names(), extra):
                sort = sort_of(condition.expr, extra | self.scope, as_test=True)
                if sort not in TRUTH:
                    raise Mistake(f"tests {sort.value}. Write '{condition.text} is not None'.")
        except Mistake as mistake:
            yield condition.at, f"{subject} {mistake}"

    def _resolved(self, names: Iterable[str], extra: dict[str, Sort]) -> bool:
        """Raise for a name without a value. False if an unread part may hold the answer."""
        resolved = True
        for name in names:
            if name in self.unread:
                resolved = False
            elif name not in self.scope and name not in extra:
                raise Mistake(f"uses size '{name}', which no argument defines. {self._hint(name)}")
            elif name not in self.fixed and name not in extra:
                hint = suggest(name, self.fixed) or (
                    f"Use it alone in some argument's shape, or add the attribute '{name}: int'."
                )
                raise Mistake(f"uses size '{name}', which nothing can fix. {hint}")
        return resolved

    def _hint(self, name: str) -> str:
        if name in ("true", "false"):
            return f"Did you mean '{name.title()}'?"
        if name == "...":
            return "Put '...' in an argument's shape too."
        sizes = [
            known for known, sort in self.scope.items() if sort not in (Sort.TENSOR, Sort.TENSORS)
        ]
        return suggest(
            name, sizes, f"Use it in an argument, or write '?{name}' if only the kernel knows it."
        )
