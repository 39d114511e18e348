"""Each op in SciPy, to test the kernels against. Their gradients are checked against these too."""

import numpy as np
from scipy import sparse


def csr_add(x, y):
    # SciPy's own sum drops the entries that cancel. Building from coordinates keeps them.
    a, b = x.tocoo(), y.tocoo()
    rows, columns = np.concatenate([a.row, b.row]), np.concatenate([a.col, b.col])
    return sparse.csr_array((np.concatenate([a.data, b.data]), (rows, columns)), shape=x.shape)


def csr_matmul(a, b):
    return a @ b
