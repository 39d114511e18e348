"""Only inputs. With no function for an op, `opwright test` holds the device to the CPU's kernel."""

import numpy as np


def fake_quantize_range_abs_max_cases(rng, T):
    for count in (0, 1, 1000):
        given = {"x": rng.normal(0, 2, count).astype(T), "in_scale": np.array([9], T)}
        for round_type in (0, 1):
            yield given | {"is_test": True, "round_type": round_type}
        for step in (0, 1, 5):
            window = np.array([1, 9, 3, 2], T)
            yield given | {"iter": np.array([step]), "window_size": 4, "out_scales": window}


def c_embedding_cases(rng, T, I):  # noqa: E741
    for rows, width in ((5, 3), (1, 67), (0, 2)):
        weight = rng.normal(size=(rows, width)).astype(T)
        yield {"weight": weight, "x": rng.integers(0, 9, (2, 7), I), "start_index": 2}
