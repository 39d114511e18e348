import numpy as np


def sound(x):
    return 2 * x


wrong_tail = overrun = underrun = unwritten = crash = hang = writes_input = sound
reads_beyond = needs_alignment = ignores_strides = sound


def mixes_cases(x):
    return x + x.sum()


def bad_reference(x):
    return x.no_such_method()


def square(x):
    return x * x


def gather(x, ids):
    return x[ids]


gather_with_cases = gather


def gather_with_cases_cases(rng):
    for k in (40, 3, 9):
        yield {"x": rng.random(5, np.float32), "ids": rng.integers(0, 5, k)}


def noise(x):
    return x


def noise_check(got, want):
    assert np.all(np.abs(got - want) <= 0.51), "too noisy"
