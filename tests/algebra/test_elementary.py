import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sumprod.algebra.elementary import DOUBLE, SINGLE


@pytest.mark.parametrize(("functions", "real", "reach"), [(DOUBLE, np.float64, 700), (SINGLE, np.float32, 85)])
def test_they_equal_numpys(functions, real, reach):
    logs, tolerance = np.linspace(-reach, reach, 2001).astype(real), 4 * np.finfo(real).eps
    values = np.append(np.exp(logs), np.linspace(0.9, 1.1, 100).astype(real))
    assert_allclose([functions.exp(each) for each in logs], np.exp(logs.astype(float)), rtol=tolerance)
    assert_allclose([functions.log(each) for each in values], np.log(values.astype(float)), rtol=tolerance)
    with np.errstate(all="ignore"):
        assert_array_equal(
            [functions.exp(real(each)) for each in (-np.inf, -1e9, 0, np.inf, np.nan)], [0, 0, 1, np.inf, np.nan]
        )
        assert_array_equal([functions.log(real(each)) for each in (0, 1, np.inf, np.nan)], [-np.inf, 0, np.inf, np.nan])
        assert [functions.log_add(real(-np.inf), real(each)) for each in (-np.inf, 3)] == [-np.inf, 3]
