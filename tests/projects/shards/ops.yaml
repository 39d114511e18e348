# gain * x * x + bias. Its gradient ops spell the sizes in their own ways.
heads:
  args:
    x: float64[..., h, d]
    gain: float64[h]
    bias: float64[d] = None
  returns:
    out: float64[..., h, d]
  split: [h]
  backward: heads_grad
  jvp: heads_jvp
heads_grad:
  args:
    x: float64[*batch, count, width]
    gain: float64[count]
    bias_shape: list[int] | None
    out_grad: float64[*batch, count, width]
  returns:
    x_grad: float64[*batch, count, width]
    gain_grad: float64[count]
    bias_grad: float64[width] if bias_shape is not None
  backward: heads_grad2
heads_grad2:
  args:
    x: float64[..., h, d]
    gain: float64[h]
    out_grad: float64[..., h, d]
    x_grad_grad: float64[..., h, d]
    gain_grad_grad: float64[h]
    bias_grad_grad: float64[d] | None
  returns:
    x_grad: float64[..., h, d]
    gain_grad: float64[h]
    out_grad_grad: float64[..., h, d]
heads_jvp:
  args:
    x: float64[..., h, d]
    gain: float64[h]
    x_tangent: float64[..., h, d]
    gain_tangent: float64[h]
    bias_tangent: float64[d] | None
  returns:
    out_tangent: float64[..., h, d]

# Its gradient op has the split size in an attribute.
row_sums:
  args:
    x: float64[n, d]
    factor: float = 1
  returns:
    out: float64[n]
  split: [n]
  backward: row_sums_grad
row_sums_grad:
  args:
    out_grad: float64[rows]
    x_shape: list[int]
    factor: float
  returns:
    x_grad: float64[*x_shape]

# Neither is split, though both have a leading `...`.
mean:
  args:
    x: float64[...]
  returns:
    out: float64[]
  backward: mean_grad
mean_grad:
  args:
    x: float64[...]
    out_grad: float64[]
  returns:
    x_grad: float64[...]

# Adds each term to `total`, whose rows must come in pairs.
add_to:
  args:
    total: mut float64[n, d]
    terms: list[float64[n, d]]
    n: int
  require:
    - n % 2 == 0
  split: [n, d]

# Its `split` is untrue.
running_sum:
  args:
    x: float64[n]
  returns:
    out: float64[n]
  split: [n]

# Its `split` is true, but its gradient op averages where it should add.
shift:
  args:
    x: float64[n]
    offset: float64[]
  returns:
    out: float64[n]
  split: [n]
  backward: shift_grad
shift_grad:
  args:
    out_grad: float64[n]
  returns:
    offset_grad: float64[]

# Each element trades places with its neighbour. Its gradient op does not repeat the condition.
swap_pairs:
  args:
    x: float64[n]
  returns:
    out: float64[n]
  require:
    - n % 2 == 0
  split: [n]
  backward: swap_pairs_grad
swap_pairs_grad:
  args:
    out_grad: float64[count]
  returns:
    x_grad: float64[count]

# Its condition reads `...`, so vmap may not put a batch there, for its gradient op either.
reverse:
  args:
    x: float64[...]
  returns:
    out: float64[...]
  require:
    - len(...) == 1
  backward: reverse_grad
reverse_grad:
  args:
    out_grad: float64[...]
  returns:
    x_grad: float64[...]
