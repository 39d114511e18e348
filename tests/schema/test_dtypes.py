"""The table of dtypes agrees with NumPy, and loads where the debuggers load it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import run

from opwright.debug import scripts
from opwright.debug.scripts.opwright_inside.values import dtype_in_cxx
from opwright.schema.dtypes import DTYPES

UNPACKED = {name: dtype for name, dtype in DTYPES.items() if dtype.lanes == 1}


@pytest.mark.parametrize("dtype", UNPACKED.values(), ids=UNPACKED)
def test_elements_decode_as_in_numpy(dtype, ml_dtypes):
    assert dtype.in_numpy == hasattr(np, dtype.name)
    data = bytes(range(256)) * dtype.bytes
    with np.errstate(all="ignore"):
        expected = np.frombuffer(data, dtype.name).astype(dtype.compute)
    starts = range(0, len(data), dtype.bytes)
    decoded = [dtype.decode(data[start : start + dtype.bytes]) for start in starts]
    np.testing.assert_array_equal(np.array(decoded, dtype.compute), expected)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_a_debugger_knows_each_by_its_cxx_name(dtype):
    for printed in (f"const {dtype.demangled}", dtype.demangled.replace("> >", ">>")):
        assert dtype_in_cxx(printed, dtype.bytes).name == dtype.name


def test_the_table_loads_without_opwright():
    code = (
        f"import sys; sys.path.append({str(Path(scripts.__file__).parent)!r}); "
        "from opwright_inside.values import dtypes; print(*dtypes.DTYPES)"
    )
    assert run(sys.executable, "-IBS", "-c", code).split() == list(DTYPES)
