import importlib
import sys

import pytest
from support import TESTS


@pytest.fixture(scope="session")
def shards_site(site_of):
    return site_of(TESTS / "projects/shards")


@pytest.fixture(scope="session")
def shards(shards_site):
    sys.path.append(str(shards_site))
    return importlib.import_module("shards")
