encode:
  types:
    T: [float32]
    U: [float32, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
  args:
    x: T[...]
    out_dtype: dtype[U] = T
  returns:
    out: U[...]

decode:
  types:
    T: [float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
  args:
    x: T[...]
  returns:
    out: float32[...]

pack:
  args:
    x: float32[..., 2*d]
  returns:
    out: float4_e2m1fn_x2[..., d]

unpack:
  args:
    x: float4_e2m1fn_x2[..., d]
  returns:
    out: float32[..., 2*d]

convert:
  types:
    T: [float64, float32, float16]
    U: [float64, float32]
  args:
    x: T[n]
    out_dtype: dtype[U] = T
  returns:
    out: U[n]

mix:
  doc: Adds to x each term that is present and enabled. One that is called "minus" is subtracted.
  args:
    x: float32[n]
    terms: list[float32[n] | None]
    enabled: list[bool] = [True, False]
    names: list[str] = ["plus", "minus"]
  returns:
    out: float32[n]
  require:
    - len(enabled) > 0
    - len(names) > 0

affine:
  types:
    T: [float32, float64]
  args:
    x: T[...]
    shift: float = 0.5
    "*":
    negate: bool = False
    weight: T[...]
    mode: str = "plain"
    gain: float
  returns:
    out: T[...]
  backward: affine_grad

affine_grad:
  types:
    T: [float32, float64]
  args:
    "*":
    x: T[...]
    weight: T[...]
    out_grad: T[...]
    negate: bool
    gain: float
  returns:
    x_grad: T[...] if needed
    weight_grad: T[...] if needed

# These two write each element's place in memory, and so show what their kernel was given.
places:
  args:
    x: float32[*shape]
  returns:
    out: float32[*shape]

seeded_places:
  args:
    x: float32[...]
    seed: int = 0
  returns:
    out: float32[...]

# It multiplies each element by its place. Only the forward op's declaration shows that this matters.
ramp:
  args:
    x: float32[...]
  returns:
    out: float32[...]
  require:
    - len(...) <= 4
  backward: ramp_grad

ramp_grad:
  args:
    out_grad: float32[...]
  returns:
    x_grad: float32[...]
