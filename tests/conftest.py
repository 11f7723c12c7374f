import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public models. Tests on it skip only when SUMPROD_DATA is not set."""
    if not os.environ.get("SUMPROD_DATA"):
        pytest.skip("SUMPROD_DATA is not set")
    return Path(os.environ["SUMPROD_DATA"])
