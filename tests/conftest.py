import os
from pathlib import Path

import pytest

from sumprod.runtime import jit_mode

# A script, which needs atheris.
collect_ignore = ["fuzzing"]


@pytest.fixture(scope="session")
def data():
    """The folder of public models. Tests on it skip only when SUMPROD_DATA is not set."""
    if not os.environ.get("SUMPROD_DATA"):
        pytest.skip("SUMPROD_DATA is not set")
    return Path(os.environ["SUMPROD_DATA"])


@pytest.fixture(params=["on", "off"])
def jit(request):
    with jit_mode(request.param):
        yield request.param
