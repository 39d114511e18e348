"""The ops that these tests share."""

import importlib
import sys

import pytest
from support import TESTS


@pytest.fixture(scope="session")
def serving_site(site_of):
    return site_of(TESTS / "projects/serving")


@pytest.fixture(scope="session")
def serving(serving_site):
    sys.path.append(str(serving_site))
    return importlib.import_module("serving")
