rms_norm:
  doc: Divide each row by its root mean square, then scale it.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d]
    eps: float = 1e-6
  returns:
    out: T[..., d]
  backward: auto

fused_add_rms_norm:
  doc: Add x to residual, then replace x with rms_norm(residual).
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: mut T[..., d]
    residual: mut T[..., d]
    weight: T[d]
    eps: float = 1e-6
  backward: auto

layer_norm:
  doc: Give each row a mean of 0 and a variance of 1, then scale and shift it.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
    weight: T[d] = None
    bias: T[d] = None
    eps: float = 1e-5
  returns:
    out: T[..., d]
  backward: auto

silu_and_mul:
  doc: Multiply the SiLU of each row's first half by its second half.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., 2*d]
  returns:
    out: T[..., d]
  backward: auto

gelu:
  doc: The Gaussian error linear unit, or its approximation by tanh.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[...]
    approximate: bool = False
  returns:
    out: T[...]
  backward: auto

softmax:
  doc: Turn each row into probabilities.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    x: T[..., d]
  returns:
    out: T[..., d]
  backward: auto

dropout:
  doc: |
    Zero each element with the probability p, and divide the others by 1 - p.

    One seed gives one mask, on every device.
  types:
    T: [float32, float64, float16, bfloat16]
    S: [int64, int32]
  args:
    x: T[*shape]
    seed: S[]
    p: float = 0.5
  require:
    - 0 <= p and p < 1
  returns:
    out: T[*shape]
  backward: dropout_grad

# A gradient by hand is an op like any other. Its arguments and results are wired by their names.
dropout_grad:
  types:
    T: [float32, float64, float16, bfloat16]
    S: [int64, int32]
  args:
    out_grad: T[*shape]
    seed: S[]
    p: float
  returns:
    x_grad: T[*shape]

rotary_embedding:
  doc: |
    Rotate the start of each head of query and key, in place, by its token's position.

    A row of the cache holds one position's cosines, then its sines. Element i of a head is paired
    with element i + pairs if is_neox, and otherwise with its neighbour. A position outside the
    cache is an error, except on an NVIDIA GPU, where that token is left as it is.
  types:
    T: [float32, float64, float16, bfloat16]
  args:
    positions: int64[tokens]
    query: mut strided T[tokens, heads, d]
    key: mut strided T[tokens, kv_heads, d] | None
    cos_sin_cache: T[max_positions, 2*pairs]
    is_neox: bool = True
  require:
    - 2*pairs <= d
    - stride(query, -1) == 1
    - stride(key, -1) == 1
  split: [tokens]
  backward: auto

write_kv_cache:
  doc: |
    Write each token's key and value into its slot of a paged cache.

    Slot s is place s % block_size of block s // block_size. A negative slot is padding, and is skipped.
  types:
    T: [float32, float16, bfloat16]
  args:
    key: strided T[tokens, heads, d]
    value: strided T[tokens, heads, d]
    key_cache: mut T[blocks, block_size, heads, d]
    value_cache: mut T[blocks, block_size, heads, d]
    slots: int64[tokens]

quantize_fp8:
  doc: Scale each token so that its largest element is float8's, and round it. x is about out * scale.
  types:
    T: [float32, float16, bfloat16]
  args:
    x: T[..., d]
  returns:
    out: float8_e4m3fn[..., d]
    scale: float32[..., 1]

get_padding_offset:
  doc: |
    Join the sequences of a padded batch, without their padding.

    Token i of ids is token i + padding_offset[i] of the flattened batch, and sequence b is
    ids[cu_seqlens[b]:cu_seqlens[b + 1]]. On a GPU this waits for the stream, to read the lengths,
    so a CUDA graph cannot capture it.
  types:
    I: [int32, int64]
  args:
    input_ids: int64[batch, max_len]
    seq_lens: I[batch]
  returns:
    ids: int64[?n]
    padding_offset: I[?n]
    cu_seqlens: I[batch + 1]
