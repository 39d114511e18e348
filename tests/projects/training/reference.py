"""What the ops compute. Their gradient ops and jvp ops are held to differences of these."""

import numpy as np


def quadratic(x, weight, bias=None):
    return weight * x**2 + (0 if bias is None else bias)


def add_norm(x, residual, weight, eps=1e-2):
    residual += x
    if x.size:
        x[...] = residual / np.sqrt((residual**2).mean(-1, keepdims=True) + eps) * weight


def grow(x, shift=None):
    x[...] = np.exp(x if shift is None else x + shift)
    return x.sum(-1)


def grow_cases(rng, T):
    for shape in ((3,), (2, 5), (2, 0, 4)):
        x = rng.normal(size=shape).astype(T)
        yield {"x": x.copy()}
        yield {"x": x, "shift": rng.normal(size=shape[-1]).astype(T)}


def exp_in_place(x, other=None):
    x[...] = np.exp(x)
    if other is not None:
        other *= 2


def double_each(xs):
    for x in xs:
        x *= 2


def tally(x, seen, calls):
    seen += x
    calls += 1
    return 3 * x


def tally_cases(rng):
    x, seen = rng.normal(size=(2, 5)).astype(np.float32)
    yield {"x": x, "seen": seen, "calls": np.zeros(1, np.int32)}


def sincos(x, with_negative=False):
    return np.sin(x), np.cos(x), -x if with_negative else None


def lopsided(x, scale, with_square=False):
    return x * scale, x * x if with_square else None
