import numpy as np


def fake_quantize_range_abs_max(
    x, in_scale, iter, window_size, bit_length, is_test, round_type, out_scales
):
    x, scale = x.astype("float32"), np.float32(in_scale[0])
    if not is_test:
        current, place = np.abs(x).max(initial=0), iter[0] % window_size
        removed, out_scales[place] = np.float32(out_scales[place]), current
        if scale < current:
            scale = current
        elif abs(removed - scale) < 1e-6:
            scale = np.float32(np.abs(out_scales[: iter[0]]).max(initial=0))
    most = np.float32(2 ** (bit_length - 1) - 1)
    factor = most * (1 / (scale + np.float32(1e-6) if scale <= 1e-30 else scale))
    if round_type == 0:
        return np.clip(np.rint(factor * x), -most - 1, most), np.array([scale])
    scaled = (factor * np.clip(x, -scale, scale)).astype("float64")
    return np.trunc(scaled + np.copysign(0.5, scaled)), np.array([scale])


def fake_quantize_range_abs_max_cases(rng, T):
    for shape in ((0,), (1,), (3, 67)):
        for round_type, step, scale in ((0, 0, 0), (1, 2, 0.5), (0, 5, 9), (1, 6, 9), (1, None, 2)):
            yield {
                "x": rng.normal(0, 2, shape).astype(T),
                "in_scale": np.array([scale], T),
                "iter": None if step is None else np.array([step]),
                "window_size": 4,
                "bit_length": int(rng.choice([4, 8])),
                "is_test": step is None,
                "round_type": round_type,
                "out_scales": None if step is None else np.array([1, 9, 3, 2], T),
            }


def c_embedding(weight, x, start_index, vocab_size):
    inside = (x >= start_index) & (x < start_index + len(weight))
    out = np.zeros((*x.shape, weight.shape[1]), weight.dtype)
    out[inside] = weight[x[inside] - start_index]
    return out


def c_embedding_cases(rng, T, I):  # noqa: E741
    for rows, width, shape in ((5, 3, (2, 7)), (1, 67, ()), (0, 2, (3,)), (4, 2, (0,))):
        weight, x = rng.normal(size=(rows, width)).astype(T), rng.integers(0, 9, shape, I)
        yield {"weight": weight, "x": np.asarray(x), "start_index": 2}


def c_embedding_grad(weight, x, out_grad, start_index):
    inside = (x >= start_index) & (x < start_index + len(weight))
    weight_grad = np.zeros(weight.shape)
    np.add.at(weight_grad, x[inside] - start_index, out_grad[inside])
    return weight_grad
