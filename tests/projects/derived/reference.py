"""The twins as references, and cases for the ops that take indices."""

import numpy as np
import torch
import twins


def _as_tensor(value):
    if isinstance(value, list):
        return list(map(_as_tensor, value))
    if not isinstance(value, np.ndarray):
        return value
    is_usual = value.dtype in (np.float64, np.int64)
    return torch.from_numpy(value if is_usual else value.astype(np.float64))


def _in_numpy(twin):
    def reference(*args):
        results = twin(*map(_as_tensor, args))
        if isinstance(results, tuple):
            return tuple(result.numpy() for result in results)
        return None if results is None else results.numpy()

    return reference


globals().update({n: _in_numpy(f) for n, f in vars(twins).items() if callable(f)})


def lookup_cases(rng, T):
    yield {"table": rng.normal(size=(4, 70)).astype(T), "ids": rng.integers(0, 4, (2, 5))}


def pick_cases(rng, T):
    yield {"x": rng.normal(size=(2, 1, 4)), "places": rng.integers(0, 4, (2, 3, 5))}


def bins_cases(rng, T):
    start = rng.normal(size=(3, 2))
    yield {"start": start, "x": rng.normal(size=(7, 2)), "ids": rng.integers(0, 3, 7)}


def noisy_cases(rng, T):
    yield {"x": rng.normal(size=(4, 50)), "seed": np.array(7), "p": 0.25}


def chosen_cases(rng, T):
    for mode, times in [("gated", 1), ("plain", 0), ("plain", 30)]:
        yield {"x": rng.normal(size=5), "y": rng.normal(size=5), "mode": mode, "times": times}


def total_cases(rng, T):
    for count in (0, 3):
        yield {"x": rng.normal(size=(3, 5)), "count": np.array([count])}


def peaks_cases(rng, T):
    for m, n in [(1, 1), (4, 5), (3, 300)]:
        yield {"x": rng.normal(size=(m, n)), "scale": rng.normal(size=n)}


def overwrite_cases(rng, T):
    cache = rng.normal(size=(5, 4))
    yield {"cache": cache, "x": rng.normal(size=(3, 4)), "slots": np.array([4, -1, 0])}


def beside_peak_grad(x, out_grad):
    """Finite differences would see through its `detach`."""
    return torch.func.vjp(twins.beside_peak, _as_tensor(x))[1](_as_tensor(out_grad))[0].numpy()


def beside_peak_jvp(x, out, x_tangent):
    tangent = _as_tensor(np.zeros_like(x) if x_tangent is None else x_tangent)
    return torch.func.jvp(twins.beside_peak, (_as_tensor(x),), (tangent,))[1].numpy()


def _close(got, want):
    return np.allclose(got, want)


beside_peak_grad_check = beside_peak_jvp_check = _close
