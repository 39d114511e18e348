gelu_and_mul: &gated
  types:
    T: [float32, bfloat16]
  args:
    x: T[..., 2*d]
  returns:
    out: T[..., d]
gelu_tanh_and_mul: *gated

gemma_rms_norm:
  types:
    T: [float32, bfloat16]
  args:
    x: T[..., d]
    weight: T[d]
  returns:
    out: T[..., d]
