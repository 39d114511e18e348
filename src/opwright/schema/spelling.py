"""Parses what is written after an argument's or result's name, such as `mut T[n, 2*d]`."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import re
from typing import Any, NamedTuple

from opwright.errors import choices, suggest
from opwright.schema.dtypes import CSR_INDICES, DTYPES
from opwright.schema.expressions import INT64, parse_expression
from opwright.schema.model import (
    ITEM_KINDS,
    MAX_RANK,
    Condition,
    Default,
    Dim,
    Item,
    Kind,
    Param,
    TensorType,
)
from opwright.schema.source import Location, Mistake

UNKNOWN = "???"
MODIFIERS = ("mut", "strided", "host")
_ATTRIBUTES = {kind.value: kind for kind in (Kind.INT, Kind.FLOAT, Kind.BOOL, Kind.STR)}
_LISTS = {item.value: kind for kind, item in ITEM_KINDS.items()}
_WORDS: dict[str, Default] = {"none": None, "null": None, "true": True, "false": False}
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*" """.strip()


class _Type(NamedTuple):
    kind: Kind
    tensor: TensorType | None = None
    variable: str = ""  # of a `dtype[U]`
    optional_items: bool = False


def parse_param(name: str, text: str, at: Location, variables: tuple[str, ...]) -> Param:
    """Parse `text`. Whether the result suits an argument or a result is the caller's question."""
    text = text.strip()
    if UNKNOWN in text.partition("=")[0]:
        raise Mistake(
            f"has '{UNKNOWN}', which marks what import-paddle could not know. "
            "Write the dtype and shape."
        )
    declared, rest = _type(text, variables)
    param = Param(
        name,
        text,
        at,
        declared.kind,
        declared.tensor,
        declared.variable,
        optional_items=declared.optional_items,
    )
    if found := re.fullmatch(r"if\b\s*(.*)", rest, re.DOTALL):
        condition = Condition(found[1], parse_expression(found[1]), at)
        return dataclasses.replace(param, condition=condition)
    found = re.fullmatch(r"(?P<or_none>\|\s*None\b)?\s*(?:=\s*(?P<default>.+))?", rest, re.DOTALL)
    if not found:
        raise Mistake(
            f"has '{rest}' after its type. Only '| None', '= default' or 'if CONDITION' can follow."
        )
    if found["default"] is None:
        return dataclasses.replace(param, optional=bool(found["or_none"]))
    if declared.kind is Kind.DTYPE and found["default"] in variables:
        return dataclasses.replace(param, optional=True, has_default=True, follows=found["default"])
    default = _default(declared.kind, found["default"], variables)
    optional = bool(found["or_none"]) or default is None
    return dataclasses.replace(param, optional=optional, has_default=True, default=default)


# Each of these parses the start of some text, and returns that with the text that is left.


def _type(text: str, variables: tuple[str, ...]) -> tuple[_Type, str]:
    word, rest = _word(text)
    if word in _ATTRIBUTES and not rest.startswith("["):
        return _Type(_ATTRIBUTES[word]), rest
    if word == "dtype":
        inner, rest = _bracket(rest, "dtype[U]")
        return _Type(Kind.DTYPE, variable=_variable(inner, variables)), rest
    if word == "list":
        inner, rest = _bracket(rest, "list[int]")
        if inner in _LISTS:
            return _Type(_LISTS[inner]), rest
        if "[" not in inner or inner.startswith("list["):
            attributes = ", ".join(kind.value for kind in ITEM_KINDS)
            raise Mistake(f"is a list of '{inner}'. Write {attributes} or list[T[...]].")
        tensor, extra = _tensor(inner, variables)
        if tensor.csr:
            raise Mistake("is a list of sparse matrices. Pass each as an argument of its own.")
        if extra and not re.fullmatch(r"\|\s*None", extra):
            raise Mistake(f"has '{extra}' inside its list. Move that after the closing bracket.")
        return _Type(Kind.TENSORS, tensor, optional_items=bool(extra)), rest
    tensor, rest = _tensor(text, variables)
    return _Type(Kind.TENSOR, tensor), rest


def _tensor(text: str, variables: tuple[str, ...]) -> tuple[TensorType, str]:
    modifiers = []
    word, rest = _word(text)
    while word in MODIFIERS:
        modifiers.append(word)
        word, rest = _word(rest)
    ordered = [modifier for modifier in MODIFIERS if modifier in modifiers]
    if modifiers != ordered:
        raise Mistake(f"has the modifiers '{' '.join(modifiers)}'. Write '{' '.join(ordered)}'.")
    if word == "csr":
        if modifiers:
            raise Mistake(f"is sparse, and so cannot be '{modifiers[0]}'. Remove the modifier.")
        return _csr(rest, variables)
    if modifiers and word == "list":
        raise Mistake(f"has a modifier before 'list'. Write list[{' '.join(modifiers)} T[...]].")
    compute = word == "compute"
    if compute:
        inner, rest = _bracket(rest, "compute[T][n]")
        word = _variable(inner, variables)
    elif word not in variables and word not in DTYPES:
        raise Mistake(f"has the unknown type '{word or text}'. {_type_hint(word, rest, variables)}")
    inner, rest = _bracket(rest, f"{word}[n, d], {word}[...] or, for one number, {word}[]")
    shape = tuple(_item(part) for part in _split(inner))
    if sum(not item.is_run for item in shape) > MAX_RANK:
        raise Mistake(f"has {len(shape)} dimensions. The limit is {MAX_RANK}.")
    tensor = TensorType(
        word,
        shape,
        compute,
        mut="mut" in modifiers,
        strided="strided" in modifiers,
        host="host" in modifiers,
    )
    return tensor, rest


def _csr(text: str, variables: tuple[str, ...]) -> tuple[TensorType, str]:
    example = "csr[int64] float32[m, n], or csr[I] T[m, n]"
    index, rest = _bracket(text, example)
    if index not in (*variables, *CSR_INDICES):
        hint = choices(index, [*CSR_INDICES, *variables])
        raise Mistake(f"has the index type '{index}'. {hint}")
    if _word(rest)[0] in (*MODIFIERS, "csr", "list", ""):
        raise Mistake(f"has '{rest}' after 'csr[{index}]'. Write {example}.")
    values, rest = _tensor(rest, variables)
    if len(values.shape) != 2 or values.dynamic or any(item.is_run for item in values.shape):
        raise Mistake(
            f"is a sparse matrix of the shape {values.shape_text}. Give it two sizes without '?': "
            "the kernel sets only its number of entries."
        )
    return dataclasses.replace(values, index=index), rest


def _type_hint(word: str, rest: str, variables: tuple[str, ...]) -> str:
    general = "Write a tensor such as float32[n, d], or int, float, bool, str or list[int]."
    if word.lower() == "optional":
        return "Write an optional as 'T[d] | None' or 'T[d] = None'."
    if word.lower() == "tensor" or not word:
        return general
    if word == "double" and not rest.startswith("["):
        return "Did you mean 'float'?"
    if not rest.startswith("["):
        return suggest(word, [*_ATTRIBUTES, *MODIFIERS], general)
    if len(word) <= 2 and word.isupper() and not variables:
        return f"Declare it under 'types', as in '{word}: [float32, float64]'."
    return suggest(word, ["list"]) or suggest_dtype(word, variables)


def suggest_dtype(word: str, variables: tuple[str, ...] = ()) -> str:
    """What to write in place of `word`, which is neither a dtype nor one of `variables`."""
    for dtype in DTYPES.values():
        if word.lower() in dtype.nicknames:
            return f"Did you mean '{dtype.name}'?"
    return choices(word, [*variables, *DTYPES])


def _variable(word: str, variables: tuple[str, ...]) -> str:
    if word not in variables:
        hint = suggest(word, variables, "Declare it under 'types'.")
        raise Mistake(f"names '{word}', which is not a type variable. {hint}")
    return word


def _word(text: str) -> tuple[str, str]:
    rest = re.sub(r"^\w*", "", text)
    return text[: len(text) - len(rest)], rest.lstrip()


def _top_level(text: str) -> list[tuple[int, str]]:
    """Commas outside all brackets, and brackets that close the outermost pair, by position."""
    found = []
    depth = 0
    for token in re.finditer(rf"{_STRING}|[][(){{}},]", text):
        if token[0] in "[({":
            depth += 1
        elif token[0] in "])}":
            depth -= 1
        if depth == 0 and token[0] in ",])}":
            found.append((token.start(), token[0]))
    return found


def _bracket(text: str, example: str) -> tuple[str, str]:
    """What is inside the square brackets that `text` starts with, and what follows them."""
    if not text.startswith("["):
        raise Mistake(f"lacks its square brackets. Write {example}.")
    ends = _top_level(text)
    if not ends or ends[0][1] != "]":
        raise Mistake(f"has a bracket in '{text}' that is never closed. Close it.")
    end = ends[0][0]
    return text[1:end].strip(), text[end + 1 :].strip()


def _split(text: str) -> list[str]:
    cuts = [-1, *(at for at, token in _top_level(text) if token == ","), len(text)]
    parts = [text[comma + 1 : end].strip() for comma, end in itertools.pairwise(cuts)]
    return parts if parts[-1] else parts[:-1]


def _item(text: str) -> Item:
    if not text:
        raise Mistake("has an empty size between two commas. Write '_' for any size.")
    if text in ("-1", "?", "None", "*"):
        raise Mistake(
            f"has the size '{text}'. Write '_' for any size, or '?n' if the kernel sets it."
        )
    if text.startswith("?"):
        if not text[1:].strip().isidentifier():
            raise Mistake(f"has the size '{text}'. Write a plain name after '?', as in '?n'.")
        return Item(Dim.DYNAMIC, text, text[1:].strip())
    run = text.startswith("*") or text == "..."
    expr = parse_expression(text.removeprefix("*"))
    if expr.op != "name":
        return Item(Dim.SPLICE if run else Dim.EXPR, text, expr=expr)
    if expr.value == "_":
        return Item(Dim.ANY_RUN if run else Dim.ANY, text)
    return Item(Dim.RUN if run else Dim.SIZE, text, str(expr.value))


def _default(kind: Kind, text: str, variables: tuple[str, ...]) -> Default:
    value = _literal(text)
    if value is None:
        return None
    if kind in (Kind.TENSOR, Kind.TENSORS):
        raise Mistake(f"has the default '{text}'. A tensor's only default is None.")
    if kind is Kind.DTYPE:
        if not isinstance(value, str) or value not in DTYPES:
            hint = suggest_dtype(text, variables)
            raise Mistake(f"has the default '{text}', which is not a dtype. {hint}")
        return value
    if element := ITEM_KINDS.get(kind):
        if isinstance(value, list | tuple) and all(_fits(element, item) for item in value):
            return tuple(map(float, value) if kind is Kind.FLOATS else value)
    elif _fits(kind, value):
        return float(value) if kind is Kind.FLOAT else value
    example = {
        Kind.BOOL: "False",
        Kind.STR: '"text"',
        Kind.INT: "1",
        Kind.FLOAT: "1e-6",
        Kind.BOOLS: "[True, False]",
        Kind.STRS: '["a", "b"]',
    }
    raise Mistake(
        f"has the default '{text}', which is not a valid {kind.value}. "
        f"Write it like {example.get(kind, '[1, 2]')}."
    )


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?\.?(inf|nan)", text, re.IGNORECASE):
        return float(text.replace(".", ""))
    if text.isidentifier():
        return text
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return ...  # fits no kind, so the caller reports it


def _fits(kind: Kind, value: object) -> bool:
    if type(value) is int:
        return kind in (Kind.INT, Kind.FLOAT) and value in INT64
    return type(value).__name__ == kind.value
