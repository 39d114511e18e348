norm:
  types:
    T: [float32, float64, bfloat16]
  args:
    x: T[..., d]
    weight: T[d] = None
    bias: T[d] = None
    eps: float = 1e-5
  returns:
    out: T[..., d]
  backward: auto

softmax:
  types:
    T: [float32, float64]
  args:
    x: T[..., d]
  returns:
    out: T[..., d]
  backward: auto

gate:
  types:
    T: [float64]
  args:
    x: T[..., 2*d]
  returns:
    out: T[..., d]
  backward: auto

kinks:
  types:
    T: [float64]
  args:
    a: T[n]
    b: T[n]
    c: T[n]
  returns:
    low: T[n]
    high: T[n]
    clamped: T[n]
    size: T[n]
    power: T[n]
    steps: T[n]
  backward: auto

guarded:
  types:
    T: [float64]
  args:
    x: T[n]
    in_two_steps: bool = False
  returns:
    out: T[n]
  backward: auto

peaks:
  types:
    T: [float64]
  args:
    x: T[m, n]
    scale: T[n]
  returns:
    of_rows: T[m]
    of_columns: T[n]
    least: T[]
  backward: auto

blend:
  types:
    T: [float64]
  args:
    a: T[*s]
    b: T[*t]
  returns:
    out: T[*broadcast(s, t)]
  backward: auto

lookup:
  types:
    T: [float64, bfloat16]
  args:
    table: T[v, d]
    ids: int64[b, n]
  returns:
    out: T[b, n, d]
  backward: auto

pick:
  types:
    T: [float64]
  args:
    x: T[b, 1, n]
    places: int64[b, h, k]
  returns:
    out: T[b, h, k]
  backward: auto

bins:
  types:
    T: [float64]
  args:
    start: T[v, d]
    x: T[n, d]
    ids: int64[n]
  returns:
    out: T[v, d]
  backward: auto

best:
  types:
    T: [float64]
  args:
    x: T[..., n]
    k: int = 2
  returns:
    values: T[..., k]
    indices: int64[..., k]
  require:
    - 0 <= k and k <= n
  backward: auto

running:
  types:
    T: [float64]
  args:
    x: T[m, n]
    axis: int = -1
  returns:
    out: T[m, n]
  require:
    - axis in [-1, 0]
  backward: auto

stencil:
  types:
    T: [float64]
  args:
    x: T[m, n + 2]
  returns:
    out: T[n, m]
  backward: auto

add_norm:
  types:
    T: [float64]
  args:
    x: mut T[..., d]
    residual: mut T[..., d]
    weight: T[d]
  backward: auto

rotate:
  types:
    T: [float64]
  args:
    x: mut T[n, 2*h + 1]
    angles: T[h]
  backward: auto

noisy:
  types:
    T: [float64]
  args:
    x: T[*shape]
    seed: int64[]
    p: float = 0.5
  returns:
    out: T[*shape]
  require:
    - 0 <= p and p < 1
  backward: auto

chosen:
  types:
    T: [float64]
  args:
    x: T[n]
    y: T[n]
    mode: str = "plain"
    times: int = 1
  returns:
    out: T[n]
  require:
    - 0 <= times
  backward: auto

join:
  types:
    T: [float64]
  args:
    xs: list[T[_, d]]
  returns:
    out: T[_, d]
  require:
    - len(xs) > 0
  infer: derived.shapes:joined
  backward: auto

total:
  types:
    T: [float64]
  args:
    x: T[n, m]
    count: host int64[1]
  returns:
    out: T[n]
  backward: auto

overwrite:
  types:
    T: [float64]
  args:
    cache: mut T[v, d]
    x: T[n, d]
    slots: int64[n]
  returns:
    old: T[n, d]
  backward: auto

beside_peak:
  types:
    T: [float64]
  args:
    x: T[m, n]
  returns:
    out: T[m, n]
  require:
    - n > 0
  backward: auto
