mixed:
  types:
    - {T: [float32], U: [bfloat16]}
    - {T: [float16], U: [int8]}
    - {T: [float64], U: [float32]}
  args:
    a: strided T[*p]
    b: strided U[*q]
    scale: float
  returns:
    out: T[*broadcast(p, q)]
    less: bool[*broadcast(p, q)]

convert:
  types:
    - {T: [float32], U: [float16, bfloat16, float8_e4m3fn, float8_e5m2, int16, bool]}
    - {T: [float16, bfloat16, float8_e5m2, uint8, uint32, bool], U: [float32]}
    - {T: [float16], U: [float64]}
  args:
    x: T[*s]
    dtype: dtype[U]
  returns:
    out: U[*s]

narrowed:
  args:
    x: float32[n]
    i: int64[n]
  returns:
    reals: float32[5, n]
    integers: int64[6, n]

maths:
  types: &reals
    T: [float32, float64]
  args:
    x: T[n]
  returns:
    out: T[19, n]

integers:
  types:
    T: [int32, int64]
  args:
    a: T[n]
    b: T[n]
  returns:
    out: T[12, n]

places:
  args:
    shape: list[int]
    axis: int
    seed: int64[]
  returns:
    along: int64[*shape]
    bits: int32[*shape]
    normal: float32[*shape]

statistics:
  types:
    T: [float32, bfloat16, float64]
  args:
    x: strided T[*s, d]
    weight: T[d]
    shift: T[*s]
  returns:
    softmax: T[*s, d]
    mean: compute[T][*s]
    least: T[*s, 1]
    positives: int64[*s]

flags:
  args:
    x: int8[m, d]
  returns:
    any: bool[m]
    all: bool[m]
    length: int64[m]
    most: int8[m, 1]

swap:
  args:
    a: mut strided float32[m, d]
    b: mut strided float32[m, d]

reduce:
  types:
    T: [float32, int32, float16]
  args:
    x: strided T[*s]
    axes: list[int]
  returns:
    total: T[*drop(s, axes)]
    most: T[*drop(s, axes)]
    least: T[*replace(s, axes, 1)]

take:
  types: &indexed
    - {T: [float32], I: [int64]}
    - {T: [bfloat16], I: [int32]}
    - {T: [int64], I: [int32]}
  args:
    x: strided T[*s]
    indices: I[*t]
    axis: int
  returns:
    out: T[*broadcast(replace(s, axis, 1), t)]

put:
  types: *indexed
  args:
    out: mut T[*_]
    source: T[*_]
    indices: I[*_]
    axis: int

cumsum:
  types: &ordered
    T: [float32, int32, float16]
  args:
    x: strided T[*s]
    axis: int
  returns:
    out: T[*s]

top_k:
  types: *ordered
  args:
    x: strided T[*s, d]
    k: int
    largest: bool
  returns:
    values: T[*s, k]
    indices: int64[*s, k]

mistake:
  args:
    x: float32[2, 3]
    which: str
  returns:
    out: float32[2, 3]

exact:
  types:
    - {T: [float32], I: [int32]}
    - {T: [float64], I: [int64]}
  args:
    a: T[n]
    b: T[n]
    c: T[n]
  returns:
    fused: T[n]
    power: T[n]
    bits: I[n]
    neighbour: T[n]

search:
  types: *ordered
  args:
    x: T[m, n]
  returns:
    most: int64[m]
    least: int64[m]
    positive: int64[m]

required:
  args:
    x: float32[m, n]
    step: str
  returns:
    out: float32[m, n]

padded:
  types: *indexed
  args:
    assigned: mut T[*s]
    added: mut T[*s]
    source: float32[*t]
    indices: I[*_]
    axis: int
  returns:
    taken: T[*t]

assign:
  types: *indexed
  args:
    out: mut T[*_]
    source: T[*_]
    indices: I[*_]
    axis: int
