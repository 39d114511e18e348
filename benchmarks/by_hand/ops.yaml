rms_norm:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d]
    eps: float = 1e-6
  returns:
    out: T[..., d]
  backward: rms_norm_grad

rms_norm_grad:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d]
    out_grad: T[..., d]
    eps: float
  returns:
    x_grad: T[..., d]
    weight_grad: T[d]

layer_norm:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d] = None
    bias: T[d] = None
    eps: float = 1e-5
  returns:
    out: T[..., d]
  backward: layer_norm_grad

layer_norm_grad:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d] | None
    bias_shape: list[int] | None
    out_grad: T[..., d]
    eps: float
  returns:
    x_grad: T[..., d]
    weight_grad: T[d] if weight is not None
    bias_grad: T[d] if bias_shape is not None

silu_and_mul:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., 2*d]
  returns:
    out: T[..., d]
  backward: silu_and_mul_grad

silu_and_mul_grad:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., 2*d]
    out_grad: T[..., d]
  returns:
    x_grad: T[..., 2*d]

gelu:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[...]
    approximate: bool = False
  returns:
    out: T[...]
  backward: gelu_grad

gelu_grad:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[...]
    out_grad: T[...]
    approximate: bool
  returns:
    x_grad: T[...]

softmax:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
  returns:
    out: T[..., d]
  backward: softmax_grad

softmax_grad:
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    out: T[..., d]
    out_grad: T[..., d]
  returns:
    x_grad: T[..., d]
