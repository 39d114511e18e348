twice:
  doc: |
    Add a tensor to itself. Odd text stays text: """ \n é
  types:
    T: [bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
        float32, float64, float8_e4m3fn, float8_e5m2, complex64, complex128]
  args:
    x: T[...]
  returns:
    out: T[...]
  aliases: {X: x}

cast:
  types:
    - T: [float32]
      U: [float16, bfloat16, float8_e4m3fn, float8_e5m2]
    - T: [float16, bfloat16, float8_e4m3fn, float8_e5m2]
      U: [float32]
  args:
    x: T[...]
    dtype: dtype[U]
  returns:
    out: U[...]

axpy:
  types:
    T: [float32, complex64]
  args:
    y: mut T[...]
    x: T[...]
    alpha: float = 1

increment_both:
  args:
    a: mut strided float32[_, _]
    b: mut strided float32[_, _]

address:
  args:
    x: strided float32[_, _]
  returns:
    start: int
    row_step: int
    column_step: int

vector_copy:
  args:
    x: float32[n]
  returns:
    out: float32[n]
  require:
    - aligned(x, 16)
    - aligned(out, 16)

describe:
  args:
    count: int
    ratio: float = -inf
    flag: bool = true
    mode: str = "né"
    axes: list[int] = [1]
    weights: list[float] = [0.5, 2]
    limit: int | None = None
  returns:
    text: uint8[?n]
    half: float
    odd: bool

concat:
  types:
    T: [float32, int64]
  args:
    xs: list[T[_, d]]
  returns:
    out: T[*_]
  require:
    - len(xs) > 0
  infer: zoo.shapes:concat

split:
  args:
    x: float32[n]
    sections: list[int]
  returns:
    parts: list[float32[_]]
  require:
    - sum(sections) == n
  infer: zoo.shapes:split

clear_all:
  args:
    xs: list[mut float32[*_]]

nonzero:
  args:
    x: float32[m, d]
    mistake: str = ""
  returns:
    rows: float32[?n, d]
    indices: int64[?n]

add_bias:
  types:
    T: [float32, bfloat16]
  args:
    x: T[n, d]
    bias: T[d] = None
    with_sums: bool = False
  returns:
    out: T[n, d]
    sums: compute[T][n] if with_sums

iota:
  types:
    U: [int64, float32]
  args:
    n: int
    dtype: dtype[U] = int64
  returns:
    out: U[n]

shadowed:
  args:
    out: float32[n]
  returns:
    result: float32[n]

fail:
  args:
    how: str
  effects: true

threads:
  args:
    n: int
    grain: int
    meet: int = 1
  returns:
    ids: int64[n]

handshake:
  args:
    flags: mut int32[2]

first_name:
  returns:
    value: int
second_name:
  returns:
    value: int
third_name:
  returns:
    value: int
