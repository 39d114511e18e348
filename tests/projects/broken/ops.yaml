sound: &doubling
  types: &types
    T: [float32, float64]
  args:
    x: T[...]
  returns:
    out: T[...]
wrong_tail: *doubling
overrun: *doubling
underrun: *doubling
unwritten: *doubling
crash: *doubling
hang: *doubling
writes_input: *doubling
reads_beyond: *doubling
needs_alignment: *doubling
mixes_cases: *doubling
bad_reference: *doubling
no_reference: *doubling

ignores_strides:
  <<: *doubling
  args:
    x: strided T[...]

square:
  <<: *doubling
  backward: wrong_gradient
wrong_gradient:
  types: *types
  args:
    x: T[...]
    out_grad: T[...]
  returns:
    x_grad: T[...]

gather: &gathering
  args:
    x: float32[n]
    ids: int64[k]
  returns:
    out: float32[k]
gather_with_cases: *gathering

noise:
  args:
    x: float32[n]
  returns:
    out: float32[n]
