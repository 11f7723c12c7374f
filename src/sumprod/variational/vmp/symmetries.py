"""Moves along the symmetries of a product, on which coordinate ascent is slowest.

The data see only u . v, which is the same for (A u) . (A'^-1 v), and for u . (v - c) + u . c where a bias takes up the
last term. So only the priors pull along those directions, and weakly. These moves go there in one step, after
Luttinen and Ilin's rotations for factor analysis. They are proposals: one is kept only if it raises the bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.gaussian import Gaussian, VectorGaussian
from sumprod.variational.expressions import Variable
from sumprod.variational.sums import Beliefs, Multiples, Product
from sumprod.variational.vmp.gaussians import ScalarRule
from sumprod.variational.vmp.rules import Messenger


class Symmetry(NamedTuple):
    rule: Messenger
    sides: list[Variable]
    priors: list[Messenger]
    biases: list[Variable | None]  # For each side, a scalar that the same rows index in the same way.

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

    def centred(self, beliefs: Beliefs) -> dict[Variable, Any]:
        """Move each side's mean over its elements into the other side's bias."""
        moved: dict[Variable, Any] = {}
        for side, bias in enumerate(self.biases):
            if bias is not None:
                ours, theirs = ({**beliefs, **moved}[each] for each in (self.sides[side], self.sides[1 - side]))
                centre = theirs.mean.mean(axis=0)
                moved[self.sides[1 - side]] = theirs.at(theirs.mean - centre)
                moved[bias] = beliefs[bias].at(beliefs[bias].mean + np.dot(ours.mean, centre))
        return moved


def symmetries(rules: Sequence[Messenger], rules_of: Mapping[Variable, Sequence[Messenger]]) -> Iterator[Symmetry]:
    """The products of two plates that nothing else reads."""
    for rule in rules:
        terms = rule.sum.terms if isinstance(rule, ScalarRule) else []
        for product in (term for term in terms if isinstance(term, Product)):
            if all(
                each.size and each.observed is None and len(rules_of[each]) == 2 and each not in rule.coupled
                for each in product.variables
            ):
                # The side whose prior is fixed goes first.
                order = sorted((0, 1), key=lambda side: len(rules_of[product.variables[side]][0].unknowns))
                biases = [_bias(terms, product, side) for side in order]
                sides = [product.variables[side] for side in order]
                yield Symmetry(rule, sides, [rules_of[each][0] for each in sides], biases)


def _bias(terms: Sequence[Any], product: Product, side: int) -> Variable | None:
    for variable, _, ids, weights in (term.entries for term in terms if isinstance(term, Multiples)):
        is_alike = np.array_equal(ids, product.ids[side]) and np.array_equal(weights, product.weights)
        if (
            is_alike
            and not variable.event
            and variable.size == product.variables[side].size
            and variable.observed is None
        ):
            return variable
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
        return VectorGaussian(belief.mean @ matrix.T, dual @ belief.precision @ dual.T)
    return Gaussian(belief.mean * matrix[0, 0], belief.precision * dual[0, 0] ** 2)
