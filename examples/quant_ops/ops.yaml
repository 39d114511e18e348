# From `opwright import-paddle fake_quantize_range_abs_max c_embedding`, then edited: see README.md.
fake_quantize_range_abs_max:
  doc: |
    Round x to integers of bit_length bits, where the scale becomes the greatest of them.

    In training, max|x| enters the window out_scales at iter, and the scale follows the window's
    maximum. With is_test, the scale is in_scale. round_type 0 rounds halves to even, and 1 away
    from zero.
  types:
    T: [float32, float16]
  args:
    x: T[*shape]
    in_scale: T[1]
    iter: host int64[1] = None
    window_size: int = 10000
    bit_length: int = 8
    is_test: bool = False
    round_type: int = 1
    out_scales: mut T[window_size] = None
  require:
    - 1 <= bit_length <= 16
    - round_type in [0, 1]
    - window_size > 0
    - is_test or (iter is not None and out_scales is not None)
  returns:
    out: T[*shape]
    out_scale: T[1]
  aliases:
    X: x
    InScale: in_scale
    Iter: iter
    Out: out
    OutScale: out_scale
    OutScales: out_scales

c_embedding:
  doc: |
    Look up the rows x in one shard of a table, which starts at the row start_index. Rows of other
    shards are zeros. As on Paddle's CPU, vocab_size is not used.
  types: &types
    T: [float32, float64, float16]
    I: [int64, int32]
  args:
    weight: T[rows, width]
    x: I[*shape]
    start_index: int = 0
    vocab_size: int = -1
  returns:
    out: T[*shape, width]
  aliases:
    W: weight
    Ids: x
    Out: out
  backward: c_embedding_grad

c_embedding_grad:
  types: *types
  args:
    weight: T[rows, width]
    x: I[*shape]
    out_grad: T[*shape, width]
    start_index: int = 0
  returns:
    weight_grad: T[rows, width]
