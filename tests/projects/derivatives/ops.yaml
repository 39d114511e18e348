# Its gradient op takes only the result, and its jvp op only the argument.
exp:
  types: &mixed
    T: [float32, complex64]
  args:
    x: T[...]
  returns:
    out: T[...]
  backward: exp_grad
  jvp: exp_jvp
exp_grad:
  types: *mixed
  args:
    out: T[...]
    out_grad: T[...]
  returns:
    x_grad: T[...] if needed
exp_jvp:
  types: *mixed
  args:
    x: T[...]
    x_tangent: T[...]
  returns:
    out_tangent: T[...]

# Kinks, and a slope that is infinite at zero.
root:
  types: &narrow
    T: [float32, bfloat16]
  args:
    x: T[...]
  returns:
    out: T[...]
  jvp: root_jvp
root_jvp:
  types: *narrow
  args:
    x: T[...]
    x_tangent: T[...]
  returns:
    out_tangent: T[...]

# x *= y. Its derivatives make the mistake that is named.
scale:
  args:
    x: mut float64[n]
    y: float64[n]
    mistake: str = ""
  backward: scale_grad
  jvp: scale_jvp
scale_grad:
  args:
    x: float64[n]
    y: float64[n]
    x_grad: float64[n]
    mistake: str
  returns:
    x_grad: float64[n] if needed
    y_grad: float64[n] if needed
scale_jvp:
  args:
    x: float64[n]
    y: float64[n]
    x_tangent: float64[n] | None
    y_tangent: float64[n] | None
    mistake: str
  returns:
    x_tangent: float64[n]
