"""The names of the numbers in opwright/program.h."""

from __future__ import annotations

KINDS = (
    "map",
    "rows",
    "sum_to",
    "max_to",
    "min_to",
    "gather",
    "scatter_add",
    "cumsum",
    "largest",
    "smallest",
    "scatter",
)
TYPES = ("bool", "int32", "int64", "float32", "float64")
CODES = (
    *("load", "constant", "store", "cast", "where"),
    *("add", "subtract", "multiply", "divide", "minimum", "maximum", "pow"),
    *("floor_divide", "modulo", "and", "or", "xor", "shift_left", "shift_right"),
    *("equal", "less", "less_equal", "random"),
    *("not", "negate", "abs", "floor", "ceil", "round", "sqrt", "rsqrt"),
    *("as_float16", "as_bfloat16", "as_float8_e4m3fn", "as_float8_e5m2"),
    *("exp", "log", "tanh", "erf", "sin", "cos", "expm1", "log1p", "sigmoid"),
    *("row_sum", "row_max", "row_min"),
    *("exp2", "log2", "fma", "bit_cast", "row_argmax", "row_argmin", "require"),
)
TENSOR, PER_ROW, INDEX, SKIPPING = range(4)  # an operand's role
