# Its gradient kernel has a null dereference.
csr_scale:
  args:
    x: csr[int64] float32[m, n]
    alpha: float = 2
  returns:
    out: csr[int64] float32[m, n]
  backward: csr_scale_grad
csr_scale_grad:
  args:
    x: csr[int64] float32[m, n]
    alpha: float
    out_grad: csr[int64] float32[m, n]
  returns:
    x_grad: csr[int64] float32[m, n]

# These two are right.
root:
  types: &types
    T: [float32, float64, bfloat16]
  args:
    x: strided T[...]
  returns:
    out: T[...]
  backward: root_grad
root_grad:
  types: *types
  args:
    out: T[...]
    out_grad: T[...]
  returns:
    x_grad: T[...]

misbehave:
  args:
    x: mut strided float32[n]
    how: str
  returns:
    out: float32[n]
    found: float32[?k]

# It fails if it is told to, and otherwise sums each of its arguments.
everything:
  types:
    T: [float16, complex128]
    U: [int8, int64]
  args:
    x: strided T[a, b]
    xs: list[int32[_]]
    kind: dtype[U]
    absent: U[] = None
    text: str = ""
    whole: list[int] = []
    reals: list[float] = []
    fail: bool = true
  returns:
    sums: float64[6]
    width: int
