"""How the readings of an `HMM` depend on its state. A kind that is given no parameters is one to be fitted."""

from sumprod.chains.emissions.base import Custom, Emissions, LogLikelihoods
from sumprod.chains.emissions.categorical import Categorical
from sumprod.chains.emissions.gaussian import Gaussian
from sumprod.chains.emissions.poisson import Poisson

__all__ = ["Categorical", "Custom", "Emissions", "Gaussian", "LogLikelihoods", "Poisson"]
