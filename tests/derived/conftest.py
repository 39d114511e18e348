import importlib
import sys

import pytest
from back_ends import LEVELS
from support import TESTS

sys.path.append(str(TESTS / "projects/derived"))  # for twins.py


@pytest.fixture(scope="session")
def derived_site(site_of):
    return site_of(TESTS / "projects/derived", "--targets", ",".join(LEVELS))


@pytest.fixture(scope="session")
def derived(derived_site):
    sys.path.append(str(derived_site))
    return importlib.import_module("derived.ops")
