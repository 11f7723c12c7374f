"""Reading the UAI competition's instances and answers. A path is given with no suffix."""

import math
from pathlib import Path

import numpy as np
import pytest

import sumprod as sp


def uai_instance(path):
    model = sp.read(f"{path}.uai.gz")
    return model, sp.read_evidence(f"{path}.uai.evid", model)


def marginals_of(path, model):
    numbers = np.array(Path(f"{path}.uai.MAR").read_text().split()[2:], float)
    return np.delete(numbers, model.variables.state_starts[:-1] + np.arange(len(model.variables)))


def log_z_of(path):
    """The published value, within its rounding."""
    log_z = float(Path(f"{path}.uai.PR").read_text().split()[1]) * math.log(10)
    return pytest.approx(log_z, rel=2e-5, abs=1e-4 * math.log(10))
