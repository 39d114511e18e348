"""The header that tells one source file the C++ signatures of the ops that it registers.

It holds only signatures, so editing a shape, a default or another op recompiles nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

from opwright.codegen.identifiers import unused_identifier
from opwright.errors import suggest
from opwright.schema.dtypes import DTYPES
from opwright.schema.model import Kind, Op, Param, TensorType
from opwright.util.text import first_few

_MOST_LISTED = 20  # combinations of types in a compiler's message
_ATTRIBUTES = {
    Kind.INT: "int64_t",
    Kind.FLOAT: "double",
    Kind.BOOL: "bool",
    Kind.STR: "std::string_view",
    Kind.INTS: "ow::List<int64_t>",
    Kind.FLOATS: "ow::List<double>",
    Kind.BOOLS: "ow::List<bool>",
    Kind.STRS: "ow::List<std::string_view>",
}


def c_string(text: str) -> str:
    """A C string literal that holds `text`, whatever is in it."""
    escaped = "".join(map(_escaped, text.encode(errors="surrogateescape")))
    return f'"{escaped}"'


def _escaped(byte: int) -> str:
    is_plain = 32 <= byte < 127 and chr(byte) not in '"\\?'
    return chr(byte) if is_plain else f"\\{byte:03o}"


def dlpack_type(dtype: str) -> str:
    """The dtype as a C++ expression."""
    about = DTYPES[dtype]
    return f"OwDataType{{{about.dlpack_code}, {about.bits}, {about.lanes}}}"


def _tensor_type(tensor: TensorType, is_result: bool, variables: Mapping[str, str]) -> str:
    """`variables` has the C++ name of each type variable."""
    if tensor.dynamic:
        role = "Dynamic"
    elif is_result:
        role = "Out"
    else:
        role = "Mut" if tensor.mut else "In"
    element = variables.get(tensor.element) or DTYPES[tensor.element].cxx
    if tensor.compute:
        element = f"ow::Compute<{element}>"
    if tensor.csr:
        index = variables.get(tensor.index) or DTYPES[tensor.index].cxx
        return f"ow::Csr{role}<{element}, {index}>"
    return f"ow::{role}<{element}>"


def _cxx_type(param: Param, variables: Mapping[str, str], *, is_result: bool) -> str:
    if param.tensor is None:
        written = _ATTRIBUTES[param.kind] + ("&" if is_result else "")
    else:
        written = _tensor_type(param.tensor, is_result, variables)
    if param.optional_items:
        written = f"std::optional<{written}>"
    if param.kind is Kind.TENSORS:
        written = f"ow::List<{written}>"
    return f"std::optional<{written}>" if param.may_be_absent else written


def _parameters(op: Op, variables: Mapping[str, str]) -> list[tuple[str, str]]:
    """The type and name of each of a kernel's parameters."""
    parameters = [("ow::Context&", "ctx")]
    for arg in op.args:
        if arg.reaches_kernel:
            parameters.append((_cxx_type(arg, variables, is_result=False), arg.name))
    for result in op.results:
        parameters.append((_cxx_type(result, variables, is_result=True), result.name))
    return parameters


def kernel_parameters(op: Op, combination: int) -> list[tuple[str, str]]:
    """Their types and names, for one combination of types."""
    types = op.types(combination)
    return _parameters(op, {variable: DTYPES[dtype].cxx for variable, dtype in types.items()})


def _template(variables: Iterable[str]) -> str:
    parameters = ", ".join(f"class {variable}" for variable in variables)
    return f"template <{parameters}> " if parameters else ""


def expected_signature(op: Op) -> str:
    """The kernel's signature as its author would write it."""
    taken: set[str] = set()
    variables = {variable: unused_identifier(variable, taken) for variable in op.variables}
    parameters = [
        f"{cxx} {unused_identifier(name, taken)}" for cxx, name in _parameters(op, variables)
    ]
    function = op.name.title().replace("_", "")
    if not function[:1].isalpha():
        function = f"Op{function}"
    function = unused_identifier(function, taken)
    return f"{_template(variables.values())}void {function}({', '.join(parameters)})"


def _combinations(op: Op) -> list[str]:
    return [", ".join(DTYPES[dtype].cxx for dtype in dtypes) for dtypes in op.combinations]


def _members(op: Op) -> str:
    # The user's names for type variables could be macros, as I is.
    variables = {variable: f"OwT{index}" for index, variable in enumerate(op.variables)}
    types = ", ".join(cxx for cxx, _ in _parameters(op, variables))
    combinations = ", ".join(f"ow::Types<{dtypes}>" for dtypes in _combinations(op))
    values = [arg for arg in op.args if arg.kind is not Kind.DTYPE]
    skipped = "".join(
        f"  static constexpr size_t kSkippedValue = {number};\n"
        for number, arg in enumerate(values)
        if not arg.reaches_kernel
    )
    return (
        f"{skipped}  using Combinations = ow::Types<{combinations}>;\n"
        f"  {_template(variables.values())}static auto "
        f"Signature(ow::Types<{', '.join(variables.values())}>) -> void (*)({types});\n"
    )


def signature_hash(op: Op) -> str:
    """Changes when a kernel compiled for one declaration would misread a call made for another."""
    return hashlib.sha256(_members(op).encode()).hexdigest()[:16]


def _declared_types(op: Op) -> str:
    """The combinations of types, as a registration would list them."""
    listed = _combinations(op)
    if len(op.variables) > 1:
        listed = [f"ow::Types<{dtypes}>" for dtypes in listed]
    return first_few(listed, _MOST_LISTED) or "none, since the op has no type variables"


def _uses_complex(op: Op) -> bool:
    names = {dtype for dtypes in op.combinations for dtype in dtypes}
    names |= {param.tensor.element for param in op.args + op.results if param.tensor}
    return any(DTYPES[name].kind == "complex" for name in names & DTYPES.keys())


def _definition(op: Op) -> str:
    include = "#include <opwright/complex.h>\n" if _uses_complex(op) else ""
    texts = ", ".join(map(c_string, (op.name, expected_signature(op), _declared_types(op))))
    return (
        f"{include}struct OwOp_{op.name} : ow::detail::Declared {{\n{_members(op)}"
        f"  static constexpr uint64_t kSignature = 0x{signature_hash(op)}u;\n}};\n"
        f"#define OW_KERNEL_FOR_{op.name}(...) "
        f"OW_DETAIL_KERNEL(::OwOp_{op.name}, {texts}, __VA_ARGS__)\n"
    )


def _undeclared(name: str, ops: Mapping[str, Op]) -> str:
    """Fails only if the compiler reaches it, since it may be inside `#if 0`."""
    message = (
        f"OW_KERNEL names '{name}', which is not declared. "
        f"{suggest(name, ops, 'Add it to ops.yaml.')}"
    )
    return f"#define OW_KERNEL_FOR_{name}(...) static_assert(false, {c_string(message)})\n"


def signatures_header(source: str, names: Iterable[str], ops: Mapping[str, Op]) -> str:
    """The header for `source`, which passes `names` to OW_KERNEL."""
    parts = [
        _definition(ops[name]) if name in ops else _undeclared(name, ops) for name in sorted(names)
    ]
    opening = f"// Generated by opwright.\n#define OW_DETAIL_SOURCE {c_string(source)}\n"
    return "\n".join([opening, *parts])
