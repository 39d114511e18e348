"""What the ops compute. The environment names the mistake that `scale`'s derivatives make."""

import os

import numpy as np


def exp(x):
    return np.exp(x)


def root(x):
    return np.sqrt(np.maximum(x, 0))


def root_cases(rng, T):
    yield {"x": np.array([0, 1, -1, 4, 0.25], T)}
    yield {"x": rng.normal(size=(3, 40)).astype(T)}


def scale(x, y, mistake):
    x *= y


def scale_cases(rng):
    x, y = rng.uniform(2, 3, size=(2, 40))
    yield {"x": x, "y": y, "mistake": os.environ.get("MISTAKE", "")}
