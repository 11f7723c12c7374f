"""Plots of results. Each draws on the Matplotlib axes that it is given, or on new ones, and returns them."""

from sumprod.show.plots.codes import error_rates
from sumprod.show.plots.distributions import beliefs, marginals
from sumprod.show.plots.iterations import bounds, residuals
from sumprod.show.plots.series import bands, skills, states

__all__ = ["bands", "beliefs", "bounds", "error_rates", "marginals", "residuals", "skills", "states"]
