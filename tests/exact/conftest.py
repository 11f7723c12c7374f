import math

import pytest

from sumprod.exact import contraction, runner, solver


@pytest.fixture(params=["general", "fitted", "each case", "shared steps"])
def route(request, monkeypatch):
    """Send small models down each of the routes that size would otherwise choose."""
    if request.param != "general":
        monkeypatch.setattr(solver.Solver, "general", lambda *_: None)
    if request.param == "each case":
        monkeypatch.setattr(solver.Solver, "_worth_sharing", lambda *_: False)
    if request.param == "shared steps":
        monkeypatch.setattr(runner, "_SHARED_CELLS", contraction.FEW_CELLS + 1)
        monkeypatch.setattr(runner, "_CELLS_A_CALL", 200)
        monkeypatch.setattr(runner, "_TIME_A_CHUNK", math.ulp(1.0))
        monkeypatch.setenv("SUMPROD_THREADS", "3")
    return request.param
