import importlib
import sys

import pytest
from support import TESTS


@pytest.fixture(scope="session")
def training_site(site_of):
    return site_of(TESTS / "projects/training")


@pytest.fixture(scope="session")
def training(training_site):
    sys.path.append(str(training_site))
    return importlib.import_module("training.ops")
