"""The sequential sweep over sites, each of which is a function of one weighted sum of scalar nodes.

A site stands in for its factor with a Gaussian in that sum. An interval's is refitted at each visit. The others' are
exact, or are set between sweeps. Gaussians here are pairs of a precision and a shift, which is precision times mean.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.families.gaussian import LOG_TWO_PI
from sumprod.algebra.families.truncated import within
from sumprod.runtime import inline, kernel

# A cavity with less than this share of its belief's precision is rounding error.
FLAT = 1e-13
# So is a change in a mean of less than this share of it.
ROUNDING = 1e-13
_SETTLED = 1e-20
_MOST_LOCAL_PASSES = 200


class Sites(NamedTuple):
    """Site `i` reads `offsets[i] + sum of weights * nodes`, over the entries from `starts[i]` to `starts[i + 1]`."""

    starts: Ints
    nodes: Ints
    weights: Floats
    offsets: Floats
    bounds: Floats  # (sites, 3): noise variance, lower end and upper end. The noise is NaN if it is no interval.
    order: Ints
    groups: Ints  # Where each run of `order` starts whose sites iterate together.


class State(NamedTuple):
    """Each has shape (count, 2)."""

    beliefs: Floats  # For each node.
    messages: Floats  # For each entry.
    stand_ins: Floats  # For each site.


@inline
def _cavity(sites: Sites, state: State, entry: int) -> tuple[float, float]:
    node = sites.nodes[entry]
    precision = state.beliefs[node, 0] - state.messages[entry, 0]
    if abs(precision) <= FLAT * abs(state.beliefs[node, 0]):
        return 0.0, 0.0
    return precision, state.beliefs[node, 1] - state.messages[entry, 1]


@inline
def _refit(sites: Sites, state: State, site: int, mean: float, variance: float) -> float:
    """Project an interval's tilted distribution, divide by the cavity, and return the log normaliser."""
    noise, lower, upper = sites.bounds[site, 0], sites.bounds[site, 1], sites.bounds[site, 2]
    if variance == math.inf:
        precision = 1 / (noise + (upper - lower) ** 2 / 12)
        state.stand_ins[site, 0], state.stand_ins[site, 1] = precision, precision * (lower + upper) / 2
        return np.log(upper - lower)
    log_mass, new_mean, new_variance = within(mean, variance, noise, lower, upper)
    precision = max(1 / new_variance - 1 / variance, 0.0)
    state.stand_ins[site, 0], state.stand_ins[site, 1] = precision, precision * mean + (new_mean - mean) / new_variance
    return log_mass


@inline
def _visit(
    sites: Sites, state: State, site: int, damping: float, is_scored: bool, is_measured: bool
) -> tuple[float, float]:
    """Update one site's messages, and its nodes' beliefs.

    The term with the widest cavity stays in natural parameters, so it may be flat. Returns the log integral of the
    factor times the cavities if `is_scored`, and the squared size of the change if `is_measured`. The first is NaN
    where the cavities are not proper enough, and the site is then left as it was.
    """
    first, last = sites.starts[site], sites.starts[site + 1]
    widest, wide_precision, wide_shift = first, math.inf, 0.0
    mean, variance, is_proper = sites.offsets[site], 0.0, True
    if first == last:
        return 0.0, 0.0
    for entry in range(first, last):
        precision, shift = _cavity(sites, state, entry)
        per_weight = 1 / sites.weights[entry]
        precision, shift = precision * per_weight * per_weight, shift * per_weight
        is_proper = is_proper and precision >= 0
        if abs(precision) < abs(wide_precision):
            widest, precision, shift, wide_precision, wide_shift = entry, wide_precision, wide_shift, precision, shift
        if precision == 0:
            return math.nan, 0.0
        if entry > first:
            mean, variance = mean + shift / precision, variance + 1 / precision

    log_mass, whole_mean, whole_variance = 0.0, mean + wide_shift / wide_precision, variance + 1 / wide_precision
    if sites.bounds[site, 0] >= 0:
        if not is_proper or (wide_precision == 0 and sites.bounds[site, 2] - sites.bounds[site, 1] == math.inf):
            return math.nan, 0.0
        log_mass = _refit(sites, state, site, whole_mean, whole_variance)
    elif is_scored and wide_precision != 0:
        whole_variance += 1 / state.stand_ins[site, 0]
        log_mass = -(LOG_TWO_PI + np.log(whole_variance) + whole_mean * whole_mean / whole_variance) / 2
    if is_scored and wide_precision == 0:
        log_mass -= np.log(abs(sites.weights[widest]))

    site_precision, site_shift, change = state.stand_ins[site, 0], state.stand_ins[site, 1], 0.0
    for entry in range(first, last):
        node, weight = sites.nodes[entry], sites.weights[entry]
        cavity_precision, cavity_shift = _cavity(sites, state, entry)
        rest_mean, rest_variance = mean, variance
        if entry != widest:
            own = weight / cavity_precision
            rest_mean, rest_variance = mean - own * cavity_shift, variance - own * weight
        scale = 1 / (1 + site_precision * rest_variance)
        precision, shift = site_precision * scale, (site_shift - site_precision * rest_mean) * scale
        if entry != widest and precision + wide_precision != 0:
            scale = 1 / (precision + wide_precision)
            precision, shift = (
                precision * wide_precision * scale,
                (shift * wide_precision - precision * wide_shift) * scale,
            )
        old_precision, old_shift = state.messages[entry, 0], state.messages[entry, 1]
        precision = (1 - damping) * precision * weight * weight + damping * old_precision
        shift = (1 - damping) * shift * weight + damping * old_shift
        state.messages[entry, 0], state.messages[entry, 1] = precision, shift
        state.beliefs[node, 0], state.beliefs[node, 1] = cavity_precision + precision, cavity_shift + shift
        if is_measured and state.beliefs[node, 0] > 0:
            spread, added = 1 / state.beliefs[node, 0], precision - old_precision
            moved = shift - old_shift - added * state.beliefs[node, 1] * spread
            change = max(change, (added * added * spread + moved * moved) * spread)
    return log_mass, change


@kernel
def sweep(
    sites: Sites, state: State, first: int, last: int, is_forward: bool, damping: float, is_scored: bool
) -> float:
    """Visit the groups from `first` to before `last`, each back and forth until it settles.

    Returns the sum of the log normalisers at each site's first visit.
    """
    log_z = 0.0
    for count in range(last - first):
        group = first + count if is_forward else last - 1 - count
        start, stop = sites.groups[group], sites.groups[group + 1]
        for passes in range(_MOST_LOCAL_PASSES if stop - start > 1 else 1):
            largest = 0.0
            for place in range(start, stop):
                site = sites.order[place if passes % 2 == 0 else start + stop - 1 - place]
                log_mass, change = _visit(sites, state, site, damping, is_scored and passes == 0, stop - start > 1)
                log_z, largest = log_z + (log_mass if passes == 0 else 0.0), max(largest, change)
            if largest < _SETTLED:
                break
    return log_z


@kernel
def collect(sites: Sites, state: State) -> None:
    """Add every message to its node."""
    for entry in range(sites.nodes.size):
        state.beliefs[sites.nodes[entry], 0] += state.messages[entry, 0]
        state.beliefs[sites.nodes[entry], 1] += state.messages[entry, 1]
