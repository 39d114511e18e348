"""Each op in plain NumPy and in float64, to test the kernels against."""

import math

import numpy as np

from opwright.random import uniform


def _wide(x):
    return x.astype(np.float64)


def _mean(x):
    """The mean of each row. Unlike np.mean, it does not warn about empty rows."""
    return x.sum(-1, keepdims=True) / max(x.shape[-1], 1)


def rms_norm(x, weight, eps=1e-6):
    return (_wide(x) / np.sqrt(_mean(_wide(x) ** 2) + eps) * _wide(weight)).astype(x.dtype)


def fused_add_rms_norm(x, residual, weight, eps=1e-6):
    residual += x
    x[...] = rms_norm(residual, weight, eps)


def layer_norm(x, weight=None, bias=None, eps=1e-5):
    centred = _wide(x) - _mean(_wide(x))
    out = centred / np.sqrt(_mean(centred**2) + eps)
    if weight is not None:
        out *= _wide(weight)
    if bias is not None:
        out += _wide(bias)
    return out.astype(x.dtype)


def silu_and_mul(x):
    gate, up = np.split(_wide(x), 2, axis=-1)
    with np.errstate(over="ignore", invalid="ignore"):
        return (gate / (1 + np.exp(-gate)) * up).astype(x.dtype)


def gelu(x, approximate=False):
    wide = _wide(x)
    if approximate:
        step = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))
    else:
        step = np.vectorize(math.erf, [float])(wide / math.sqrt(2))
    return np.asarray(wide * (1 + step) / 2).astype(x.dtype)


def softmax(x):
    raised = np.exp(_wide(x) - _wide(x).max(-1, keepdims=True, initial=-np.inf))
    return (raised / raised.sum(-1, keepdims=True)).astype(x.dtype)


def dropout(x, seed, p=0.5):
    kept = uniform(seed, np.arange(x.size).reshape(x.shape)) >= p
    return np.where(kept, _wide(x) / (1 - p), 0).astype(x.dtype)


def dropout_cases(rng, T, S):
    for shape, p in [((3, 5), 0.5), ((0,), 0.5), ((), 0), ((7, 1031), 0.125), ((67,), 0.875)]:
        seed = rng.integers(np.iinfo(S).min, np.iinfo(S).max, (), S)
        yield {"x": rng.standard_normal(shape).astype(T), "seed": seed, "p": p}


def dropout_bench(rng, rows, columns, T, S):
    return {"x": rng.standard_normal((rows, columns)).astype(T), "seed": np.array(7, S)}


def rotary_embedding(positions, query, key, cos_sin_cache, is_neox=True):
    cos, sin = np.split(_wide(cos_sin_cache)[positions, None], 2, axis=-1)
    pairs = np.arange(cos.shape[-1])
    first, second = (pairs, pairs + len(pairs)) if is_neox else (2 * pairs, 2 * pairs + 1)
    for x in (query, key):
        if x is not None:
            a, b = _wide(x[..., first]), _wide(x[..., second])
            x[..., first] = a * cos - b * sin
            x[..., second] = b * cos + a * sin


def make_cos_sin_cache(max_positions, pairs, base=10000.0):
    angles = np.outer(np.arange(max_positions), base ** -np.linspace(0, 1, pairs, endpoint=False))
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)


def rotary_embedding_cases(rng, **types):
    dtype = types["T"]
    for tokens, heads, kv_heads, d, pairs in [
        (7, 9, 3, 64, 32),
        (3, 2, None, 80, 19),  # no key, and only part of each head is rotated
        (67, 8, 2, 128, 64),
        (1, 1, 1, 2, 1),
        (0, 4, 2, 8, 4),
    ]:
        for is_neox in (True, False):
            qkv = rng.standard_normal((tokens, heads + 2 * (kv_heads or 0), d)).astype(dtype)
            yield {
                "positions": rng.integers(0, 50, tokens, dtype=np.int64),
                "query": qkv[:, :heads],
                "key": qkv[:, heads : heads + kv_heads] if kv_heads else None,
                "cos_sin_cache": make_cos_sin_cache(50, pairs).astype(dtype),
                "is_neox": is_neox,
            }


def rotary_embedding_bench(rng, rows, columns, T):
    return {
        "positions": np.arange(rows),
        "query": rng.standard_normal((rows, columns // 64, 64)).astype(T),
        "key": None,
        "cos_sin_cache": make_cos_sin_cache(rows, 32).astype(T),
    }


def write_kv_cache(key, value, key_cache, value_cache, slots):
    is_token = slots >= 0
    places = np.divmod(slots[is_token], key_cache.shape[1])
    key_cache[places] = key[is_token]
    value_cache[places] = value[is_token]


def _cache_write(rng, tokens, heads, d, blocks, dtype):
    """The keys and the values are views of one projection."""
    both = rng.standard_normal((tokens, 2, heads, d), np.float32).astype(dtype)
    return {
        "key": both[:, 0],
        "value": both[:, 1],
        "key_cache": np.ones((blocks, 16, heads, d), dtype),
        "value_cache": np.ones((blocks, 16, heads, d), dtype),
        "slots": rng.permutation(blocks * 16)[:tokens],
    }


def write_kv_cache_cases(rng, T):
    for tokens, heads, d in [(7, 3, 64), (1, 1, 1), (0, 2, 8), (67, 2, 19)]:
        case = _cache_write(rng, tokens, heads, d, 5, T)
        case["slots"][1::3] = -1
        yield case


def write_kv_cache_bench(rng, rows, columns, T):
    return _cache_write(rng, rows, columns // 64, 64, rows // 8 + 1, T)


def quantize_fp8(x):
    import ml_dtypes

    x = x.astype(np.float32)  # as in the kernel, or a near tie would round the other way
    largest = np.abs(x).max(-1, keepdims=True, initial=0)
    scale = np.maximum(largest / np.float32(448), np.float32(1 / (448 * 512)))
    return (x / scale).astype(ml_dtypes.float8_e4m3fn), scale


def get_padding_offset(input_ids, seq_lens):
    is_token = np.arange(input_ids.shape[1]) < seq_lens[:, None]
    padding_offset = np.flatnonzero(is_token) - np.arange(is_token.sum())
    cu_seqlens = np.concatenate([[0], np.cumsum(seq_lens)])
    return (
        input_ids[is_token],
        padding_offset.astype(seq_lens.dtype),
        cu_seqlens.astype(seq_lens.dtype),
    )


def get_padding_offset_cases(rng, **types):
    for max_len, lengths in [
        (6, [2, 0, 6, 1]),
        (700, rng.integers(0, 701, 90)),
        (1, [1]),
        (5, [0, 0]),
        (0, [0, 0]),
        (5, []),
    ]:
        yield {
            "input_ids": rng.integers(0, 2**40, (len(lengths), max_len), dtype=np.int64),
            "seq_lens": np.array(lengths, types["I"]),
        }


def get_padding_offset_bench(rng, rows, columns, **types):
    lengths = rng.integers(0, columns + 1, rows, types["I"])
    return {"input_ids": rng.integers(0, 2**40, (rows, columns)), "seq_lens": lengths}
