import pickle

import numpy as np
import pytest
from scipy import stats

import sumprod as sp
from sumprod.model.continuous import Continuous, Gaussian

REPORT = sp.Report("exact", True)


def test_numbers_agree_with_scipy():
    result = Gaussian([[1.0, 2.0]], [[4.0, 9.0]], report=REPORT)
    assert np.allclose(result.interval(0.9), stats.norm([[1, 2]], [[2, 3]]).interval(0.9))
    assert np.allclose(result.to_scipy().std(), result.sd)
    assert type(result[0, 1].mean) is float
    assert not hasattr(result, "cov")
    assert result.to_frame("pandas")["sd"].tolist() == [2, 3]


def test_vectors_keep_their_covariance():
    cov = np.array([[[2.0, 1.0], [1.0, 3.0]]] * 3)
    result = pickle.loads(pickle.dumps(Gaussian(np.arange(6).reshape(3, 2), cov=cov, report=REPORT)))
    assert result.variance.tolist() == [[2, 3]] * 3
    assert result[2].mean.tolist() == [4, 5]
    assert np.array_equal(result[2].to_scipy().cov, cov[2])
    assert repr(result).splitlines()[1].split() == ["index", "component", "mean", "sd"]
    with pytest.raises(sp.QueryError, match="one vector"):
        result.to_scipy()
    with pytest.raises(ValueError, match="read-only"):
        result.cov[0] = 0


def test_a_known_value_has_an_interval_of_no_width():
    assert Gaussian(3.0, 0.0, report=REPORT).interval() == (3, 3)
    with pytest.raises(sp.QueryError, match="probability is 95"):
        Gaussian(3.0, 1.0, report=REPORT).interval(95)


def test_another_family_takes_its_intervals_from_scipy():
    class Exponential(Continuous):
        def to_scipy(self):
            return stats.expon(scale=self.mean)

    assert np.allclose(Exponential(2.0, 4.0, report=REPORT).interval(0.5), [-2 * np.log(0.75), -2 * np.log(0.25)])
