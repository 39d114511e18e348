# out = weight * x**2 + bias, to the second order in both modes.
quadratic:
  types: &reals
    T: [float32, float64]
  args:
    x: T[..., d]
    weight: T[d]
    bias: T[d] = None
  returns:
    out: T[..., d]
  backward: quadratic_grad
  jvp: quadratic_jvp
quadratic_grad:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    bias_shape: list[int] | None
    out_grad: T[..., d]
  returns:
    x_grad: T[..., d] if needed
    weight_grad: T[d] if needed
    bias_grad: T[d] if bias_shape is not None and needed
  backward: quadratic_grad_grad
  jvp: quadratic_grad_jvp
quadratic_grad_grad:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    out_grad: T[..., d]
    x_grad_grad: T[..., d] | None
    weight_grad_grad: T[d] | None
    bias_grad_grad: T[d] | None
  returns:
    x_grad: T[..., d] if needed
    weight_grad: T[d] if needed
    out_grad_grad: T[..., d] if needed
quadratic_grad_jvp:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    out_grad: T[..., d]
    x_tangent: T[..., d] | None
    weight_tangent: T[d] | None
    out_grad_tangent: T[..., d] | None
  returns:
    x_grad_tangent: T[..., d] if needed
    weight_grad_tangent: T[d] if needed
    bias_grad_tangent: T[d] if needed
quadratic_jvp:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    dx: T[..., d] | None
    dweight: T[d] | None
    dbias: T[d] | None
  returns:
    out_tangent: T[..., d]
  aliases: {x_tangent: dx, weight_tangent: dweight, bias_tangent: dbias}
  backward: quadratic_jvp_grad
  jvp: quadratic_jvp_jvp
quadratic_jvp_grad:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    dx: T[..., d] | None
    dweight: T[d] | None
    dbias_shape: list[int] | None
    out_tangent_grad: T[..., d]
  returns:
    x_grad: T[..., d] if needed
    weight_grad: T[d] if needed
    dx_grad: T[..., d] if dx is not None and needed
    dweight_grad: T[d] if dweight is not None and needed
    dbias_grad: T[d] if dbias_shape is not None and needed
quadratic_jvp_jvp:
  types: *reals
  args:
    x: T[..., d]
    weight: T[d]
    dx: T[..., d] | None
    dweight: T[d] | None
    x_tangent: T[..., d] | None
    weight_tangent: T[d] | None
    dx_tangent: T[..., d] | None
    dweight_tangent: T[d] | None
    dbias_tangent: T[d] | None
  returns:
    out_tangent_tangent: T[..., d]

# residual += x, and then x = rms_norm(residual) * weight. Its jvp takes zeros for absent tangents.
add_norm:
  types: *reals
  args:
    x: mut T[..., d]
    residual: mut T[..., d]
    weight: T[d]
    eps: float = 1e-2
  backward: add_norm_grad
  jvp: add_norm_jvp
add_norm_grad:
  types: *reals
  args:
    residual: T[..., d]
    weight: T[d]
    x_grad: T[..., d]
    residual_grad: T[..., d]
    eps: float
  returns:
    x_grad: T[..., d] if needed
    residual_grad: T[..., d] if needed
    weight_grad: T[d] if needed
add_norm_jvp:
  types: *reals
  args:
    residual: T[..., d]
    weight: T[d]
    x_tangent: T[..., d]
    residual_tangent: T[..., d]
    weight_tangent: T[d]
    eps: float
  returns:
    x_tangent: T[..., d]
    residual_tangent: T[..., d]

# x = exp(x + shift), and it returns the sums of the new rows.
grow:
  types: *reals
  args:
    x: mut T[..., d]
    shift: T[d] = None
  returns:
    total: T[...]
  backward: grow_grad
  jvp: grow_jvp
grow_grad:
  types: *reals
  args:
    x: T[..., d]
    shift_shape: list[int] | None
    x_grad: T[..., d]
    total_grad: T[...]
  returns:
    x_grad: T[..., d]
    shift_grad: T[d] if shift_shape is not None and needed
  backward: grow_grad_grad
  jvp: grow_grad_jvp
grow_grad_grad:
  types: *reals
  args:
    x: T[..., d]
    x_grad_in: T[..., d]
    total_grad: T[...]
    x_grad_grad: T[..., d]
    shift_grad_grad: T[d] | None
  returns:
    x_grad: T[..., d]
    x_grad_in_grad: T[..., d]
    total_grad_grad: T[...]
grow_grad_jvp:
  types: *reals
  args:
    x: T[..., d]
    x_grad_in: T[..., d]
    total_grad: T[...]
    x_tangent: T[..., d]
    x_grad_in_tangent: T[..., d]
    total_grad_tangent: T[...]
  returns:
    x_grad_tangent: T[..., d]
    shift_grad_tangent: T[d] if needed
grow_jvp:
  types: *reals
  args:
    x: T[..., d]
    x_tangent: T[..., d] | None
    shift_tangent: T[d] | None
  returns:
    x_tangent: T[..., d]
    total_tangent: T[...]

# x = exp(x), at any rank, and `other` is doubled. Its tangent has derivatives of its own.
exp_in_place:
  types: *reals
  args:
    x: mut T[...]
    other: mut T[...] = None
  backward: exp_in_place_grad
  jvp: exp_in_place_jvp
exp_in_place_grad:
  types: *reals
  args:
    x: T[...]
    x_grad: T[...]
    other_grad: T[...] | None
  returns:
    x_grad: T[...]
    other_grad: T[...] if other_grad_in is not None
exp_in_place_jvp:
  types: *reals
  args:
    x: T[...]
    x_tangent: T[...]
    other_tangent: T[...] | None
    other_shape: list[int] | None
  returns:
    x_tangent: T[...]
    other_tangent: T[...] if other_shape is not None
  backward: exp_in_place_jvp_grad
  jvp: exp_in_place_jvp_jvp
exp_in_place_jvp_grad:
  types: *reals
  args:
    x: T[...]
    x_tangent_in: T[...]
    x_tangent_grad: T[...]
  returns:
    x_grad: T[...]
    x_tangent_in_grad: T[...]
exp_in_place_jvp_jvp:
  types: *reals
  args:
    x: T[...]
    x_tangent_in: T[...]
    x_tangent: T[...]
    x_tangent_in_tangent: T[...]
  returns:
    x_tangent_tangent: T[...]

# Doubles each tensor of a list.
double_each:
  args:
    xs: list[mut float32[n]]
  backward: double_each_grad
  jvp: double_each_jvp
double_each_grad:
  args:
    xs_grad: list[float32[n]]
  returns:
    xs_grad: list[float32[n]]
  infer: training.shapes:like_list
double_each_jvp:
  args:
    xs_tangent: list[float32[n]]
  returns:
    xs_tangent: list[float32[n]]
  infer: training.shapes:like_list

# out = 3 * x. It also keeps state, which has no gradient: seen += x, and calls += 1.
tally:
  args:
    x: float32[n]
    seen: mut float32[n]
    calls: mut int32[1]
  returns:
    out: float32[n]
  backward: tally_grad
tally_grad:
  args:
    out_grad: float32[n]
  returns:
    x_grad: float32[n]

# Its derivatives take its results, one of which may be absent.
sincos:
  types: *reals
  args:
    x: T[...]
    with_negative: bool = False
  returns:
    sin: T[...]
    cos: T[...]
    negative: T[...] if with_negative
  backward: sincos_grad
  jvp: sincos_jvp
sincos_grad:
  types: *reals
  args:
    sin: T[...]
    cos: T[...]
    sin_grad: T[...]
    cos_grad: T[...]
    negative_grad: T[...] | None
  returns:
    x_grad: T[...]
sincos_jvp:
  types: *reals
  args:
    sin: T[...]
    cos: T[...]
    x_tangent: T[...]
    with_negative: bool
  returns:
    sin_tangent: T[...]
    cos_tangent: T[...]
    negative_tangent: T[...] if with_negative

# out = x * scale. Its jvp takes no tangent of `scale`, and gives none for `square`.
lopsided:
  args:
    x: float32[n]
    scale: float32[n]
    with_square: bool = False
  returns:
    out: float32[n]
    square: float32[n] if with_square
  jvp: lopsided_jvp
lopsided_jvp:
  args:
    scale: float32[n]
    x_tangent: float32[n]
  returns:
    out_tangent: float32[n]

# Which results quadratic_grad and add_norm_grad have made since this was last called. Each call
# is one decimal digit, in which bit i stands for result i.
gradients_made:
  returns:
    digits: int
  effects: true
