"""Moves along the symmetries of a product, on which coordinate ascent is slowest.

The data see only u . v, which is the same for (A u) . (A'^-1 v), and for u . (v - c) + u . c where a bias takes up the
last term. So only the priors pull along those directions, and weakly. These moves go there in one step, after
Luttinen and Ilin's rotations for factor analysis. A rotation is kept only if it raises the bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.contractions import gathered_sums
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian
from sumprod.variational.expressions import Variable
from sumprod.variational.sums import Beliefs, Multiples, Product
from sumprod.variational.vmp.beliefs import total
from sumprod.variational.vmp.gaussians import ScalarRule
from sumprod.variational.vmp.rules import Messenger


class Symmetry(NamedTuple):
    rule: ScalarRule
    product: Product
    sides: list[Variable]
    priors: list[Messenger]
    # For each side, a scalar that the same rows index in the same way, with its prior.
    biases: list[tuple[Variable, Messenger] | None]

    def rotated(self, beliefs: Beliefs) -> dict[Variable, Any]:
        """Make both sides' second moments diagonal, and give each axis the scale that the priors like best."""
        left, right = (beliefs[variable] for variable in self.sides)
        root = np.linalg.cholesky(_second_moment(left))
        sizes, axes = np.linalg.eigh(root.T @ _second_moment(right) @ root)
        sizes, axes = sizes[::-1], axes[:, ::-1]
        ours, theirs = (
            _prior_precision(prior, side, beliefs) for prior, side in zip(self.priors, self.sides, strict=True)
        )
        if not (ours > 0).all():
            return {}
        # A prior that is learned follows its side, so that side's size and count drop out.
        is_fixed = len(self.priors[1].unknowns) == 1
        excess, theirs = self.sides[0].size - is_fixed * self.sides[1].size, is_fixed * theirs * np.maximum(sizes, 0)
        scales = np.sqrt((excess + np.sqrt(excess**2 + 4 * ours * theirs)) / (2 * ours))
        if not (scales > 0).all():
            return {}
        forward, backward = (axes * scales).T @ np.linalg.inv(root), (root @ axes / scales).T
        return {self.sides[0]: _mapped(left, forward, backward), self.sides[1]: _mapped(right, backward, forward)}

    def shifted(self, side: int, beliefs: Beliefs) -> dict[Variable, Any]:
        """Take one vector from all the other side's elements, and add its product with this side to this side's bias.

        No row's mean changes. The two priors and the rows' variances are quadratic in the vector, so the best is exact.
        """
        if (found := self.biases[side]) is None:
            return {}
        (bias, bias_prior), moving = found, self.sides[1 - side]
        ours, theirs = beliefs[self.sides[side]], beliefs[moving]
        our_ids, their_ids = (
            self.product.ids[self.product.variables.index(each)] for each in (self.sides[side], moving)
        )
        vectors = ours.mean.reshape(len(ours.mean), -1)
        count, width = vectors.shape
        covs = (ours.cov if moving.event else ours.variance).reshape(count, width, width)
        weights = self.rule.weights(beliefs) * self.rule.precision.mean(beliefs) * self.product.weights**2
        sums = gathered_sums(count, our_ids, theirs.mean, their_ids, weights).reshape(count, width)
        slopes, precisions = total(self.priors[1 - side].messages(moving, beliefs))
        bias_slopes, bias_precisions = total(bias_prior.messages(bias, beliefs))
        slope = np.einsum("nij,nj->i", covs, sums) - slopes.sum(axis=0) + bias_slopes @ vectors
        curvature = np.tensordot(np.bincount(our_ids, weights, count), covs, 1) + precisions.sum(axis=0)
        shift = np.linalg.lstsq(curvature + (vectors.T * bias_precisions) @ vectors, slope)[0]
        return {moving: theirs.at(theirs.mean - shift), bias: beliefs[bias].at(beliefs[bias].mean + vectors @ shift)}


def symmetries(rules: Sequence[Messenger], rules_of: Mapping[Variable, Sequence[Messenger]]) -> Iterator[Symmetry]:
    """The products of two plates that nothing else reads."""
    for rule in rules:
        if not isinstance(rule, ScalarRule):
            continue
        own = [each for each in rule.unknowns if len(rules_of[each]) == 2 and each not in rule.coupled]
        priors = {each: rules_of[each][0] for each in own if each.size and each.observed is None}
        for product in (term for term in rule.sum.terms if isinstance(term, Product)):
            if all(each in priors for each in product.variables):
                # The side whose prior is fixed goes first.
                sides = sorted(product.variables, key=lambda side: len(priors[side].unknowns))
                biases = [_bias(rule, product, side, priors) for side in sides]
                yield Symmetry(rule, product, sides, [priors[side] for side in sides], biases)


def _bias(
    rule: ScalarRule, product: Product, side: Variable, priors: Mapping[Variable, Messenger]
) -> tuple[Variable, Messenger] | None:
    side_ids = product.ids[product.variables.index(side)]
    for variable, _, ids, weights in (term.entries for term in rule.sum.terms if isinstance(term, Multiples)):
        is_alike = np.array_equal(ids, side_ids) and np.array_equal(weights, product.weights)
        if is_alike and variable in priors and not variable.event and variable.size == side.size:
            return variable, priors[variable]
    return None


def _prior_precision(prior: Messenger, variable: Variable, beliefs: Beliefs) -> Floats:
    """For each axis, summed over the elements."""
    return np.diagonal(np.atleast_2d(prior.messages(variable, beliefs)[0][1].sum(axis=0)))


def _second_moment(belief: Gaussian) -> Floats:
    spread = belief.cov if isinstance(belief, VectorGaussian) else belief.variance
    return np.atleast_2d(spread.mean(axis=0) + belief.mean.T @ belief.mean / len(belief.mean))


def _mapped(belief: Gaussian, matrix: Floats, dual: Floats) -> Gaussian:
    """The belief of `matrix @ x`. `dual` is the transpose of its inverse."""
    if isinstance(belief, VectorGaussian):
        return belief.mapped(matrix, dual)
    return Gaussian(belief.mean * matrix[0, 0], belief.precision * dual[0, 0] ** 2)
