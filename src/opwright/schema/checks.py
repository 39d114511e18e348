"""The rules that relate one part of a declaration to another."""

from __future__ import annotations

from collections.abc import Iterator

from opwright.schema.dtypes import CSR_INDICES, INEXACT
from opwright.schema.model import Kind, Op, Param, TensorType
from opwright.schema.scope import scope_faults
from opwright.schema.source import Fault, Location, Problems
from opwright.schema.split import split_faults


def check_op(
    op: Op,
    keys: dict[str, Location],
    variables: dict[str, Location],
    unread: set[str],
    problems: Problems,
) -> None:
    """Report what is wrong with `op`, given where its keys and type variables are written.

    `unread` holds the words of the parts that could not be parsed. A fault that one of those might
    cure is not reported, so that one typo gives one message.
    """

    def report(at: Location, message: str) -> None:
        problems.add(at, f"{op.name}: {message}")

    for position, arg in enumerate(op.args):
        for fault in _argument_faults(op, arg, op.args[:position]):
            report(arg.at, f"argument '{arg.name}' {fault}")
    for result in op.results:
        for fault in _result_faults(op, result):
            report(result.at, f"result '{result.name}' {fault}")
    for variable, at in variables.items():
        if variable not in unread:
            for fault in _variable_faults(op, variable, is_complete=not unread):
                report(at, fault)
    for at, fault in scope_faults(op, unread):
        report(at, fault)
    for at, fault in _key_faults(op, keys, is_complete=not unread):
        report(at, fault)


def _key_faults(op: Op, keys: dict[str, Location], is_complete: bool) -> Iterator[Fault]:
    if is_complete:
        yield from (Fault(keys["split"], fault) for fault in split_faults(op))
    if op.infer and is_complete and not any(result.tensor for result in op.results):
        yield Fault(
            keys["infer"], "'infer' gives the shapes of results, and none is a tensor. Remove it."
        )


def _argument_faults(op: Op, arg: Param, earlier: tuple[Param, ...]) -> Iterator[str]:
    if arg.condition:
        yield "has an 'if', which only results take. Write '| None' for an optional."
    if arg.dynamic:
        yield "has a '?' size, which only results take. Drop the '?'."
    defaulted = [other.name for other in earlier if other.has_default]
    if defaulted and not arg.has_default and not arg.keyword_only:
        yield (
            f"has no default but follows '{defaulted[-1]}', which has. Move it up, or give it one."
            ' Or make it keyword-only, with a line "*": before it.'
        )
    if arg.follows:
        yield from _following_faults(op, arg)
    if arg.optional_items:
        yield from _optional_item_faults(op, arg)
    if arg.kind is Kind.DTYPE and arg.default is not None:
        allowed = op.dtypes_of(arg.variable)
        if allowed and arg.default not in allowed:
            yield f"defaults to {arg.default}. Use one of: {', '.join(allowed)}."


def _following_faults(op: Op, arg: Param) -> Iterator[str]:
    every = [op.types(combination) for combination in range(len(op.combinations))]
    if arg.follows == arg.variable:
        yield f"defaults to its own variable. Write '= None' to let tensors fix {arg.variable}."
    elif every and not any(types[arg.variable] == types[arg.follows] for types in every):
        yield (
            f"defaults to {arg.follows}, and 'types' never lets {arg.variable} equal that. "
            "Add such a combination, or default to a dtype."
        )


def _optional_item_faults(op: Op, arg: Param) -> Iterator[str]:
    if arg.mut:
        yield (
            "is a list that is written and may hold None, which torch.compile cannot take. "
            "Remove '| None', and pass an empty tensor in its place."
        )
    if (op.backward or op.jvp) and op.possible_dtypes(arg) & INEXACT:
        key = "backward" if op.backward else "jvp"
        yield (
            f"is a list of floating tensors that may hold None, which cannot go with '{key}'. "
            "Remove '| None', and pass an empty tensor in its place."
        )


def _result_faults(op: Op, result: Param) -> Iterator[str]:
    if any(arg.name == result.name for arg in op.args):
        yield "has an argument's name. Rename it, or drop it and make the argument 'mut'."
    if result.optional or result.has_default:
        yield "cannot have '| None' or a default. Write 'if CONDITION' after its type."
    if not result.takes_destination and result.name in dict(op.aliases).values():
        yield (
            "has an alias, which would take its destination, and the kernel makes it. "
            "Remove the alias."
        )
    if result.tensor:
        yield from _tensor_result_faults(op, result, result.tensor)
    elif result.kind not in (Kind.INT, Kind.FLOAT, Kind.BOOL):
        yield f"is a {result.kind.value}. Return a tensor, int, float or bool."
    elif result.condition:
        yield "has an 'if', which only tensors take. Remove it."


def _tensor_result_faults(op: Op, result: Param, tensor: TensorType) -> Iterator[str]:
    if any(result.name in item.names() for arg in op.args for item in arg.shape):
        yield "has the name of a size. Rename one of them."
    if tensor.mut:
        yield "is 'mut', which is for arguments. Remove 'mut', or move it to 'args'."
    unsized = [item.text for item in tensor.shape if item.is_wildcard]
    if result.optional_items:
        yield "is a list that may hold None, which only arguments can be. Remove '| None'."
    elif tensor.dynamic and (unsized or result.kind is Kind.TENSORS):
        yield (
            "has a '?' size, which cannot go with '_' or in a list. Name every size of one tensor."
        )
    elif unsized and not op.infer:
        yield (
            f"has the size '{unsized[0]}'. Use a size of an argument, '?n', or an 'infer' function."
        )
    elif result.kind is Kind.TENSORS and not op.infer:
        yield "is a list of unknown length. Add an 'infer' function that returns its shapes."


def _variable_faults(op: Op, variable: str, is_complete: bool) -> Iterator[str]:
    tensors = [param.tensor for param in op.args + op.results if param.tensor]
    is_index = any(tensor.index == variable for tensor in tensors)
    is_element = any(tensor.element == variable and not tensor.compute for tensor in tensors)
    unfit = [dtype for dtype in op.dtypes_of(variable) if dtype not in CSR_INDICES]
    if is_index and unfit:
        yield (
            f"'{variable}' is the index type of a sparse matrix, and lists {unfit[0]}. "
            "List int32, int64 or both."
        )
    if not is_complete:
        return
    if not is_index and not is_element:
        yield (
            f"the type variable '{variable}' occurs in no tensor. "
            f"Use it, as in '{variable}[n]', or remove it."
        )
    elif not _is_fixed_by_arguments(op, variable):
        yield (
            f"no argument fixes the type variable '{variable}'. "
            f"Add an attribute 'dtype: dtype[{variable}]'."
        )


def _is_fixed_by_arguments(op: Op, variable: str) -> bool:
    """Whether the variables that the arguments use leave only one dtype for `variable`."""
    used = {arg.variable for arg in op.args}
    for arg in op.args:
        if arg.tensor:
            used |= {arg.tensor.element, arg.tensor.index}

    def count_distinct(variables: set[str]) -> int:
        columns = [column for column, name in enumerate(op.variables) if name in variables]
        return len({tuple(dtypes[column] for column in columns) for dtypes in op.combinations})

    return count_distinct(used) == count_distinct(used | {variable})
