"""Moves along the symmetries of a product, on which coordinate ascent is slowest.

The data see only u . v, which is the same for (A u) . (A'^-1 v), and for u . (v - c) + u . c where a bias takes up the
last term. So only the priors pull along those directions, and weakly. These moves go there in one step, after
Luttinen and Ilin's rotations for factor analysis. They are proposals: one is kept only if it raises the bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.algebra.families.gaussian import VectorGaussian
from sumprod.variational.expressions import Variable
from sumprod.variational.sums import Beliefs, Multiples, Product
from sumprod.variational.vmp.gaussians import ScalarRule
from sumprod.variational.vmp.rules import Messenger


class Symmetry(NamedTuple):
    rule: Messenger
    sides: list[Variable]
    biases: list[Variable | None]  # For each side, a scalar that the same rows index in the same way.

    def rotated(self, beliefs: Beliefs) -> dict[Variable, Any]:
        """Make the first side's second moment the identity, and the other's diagonal."""
        left, right = (beliefs[variable] for variable in self.sides)
        root = np.linalg.cholesky(_second_moment(left))
        axes = np.linalg.eigh(root.T @ _second_moment(right) @ root)[1][:, ::-1]
        forward, backward = axes.T @ np.linalg.inv(root), (root @ axes).T
        return {self.sides[0]: _mapped(left, forward, backward), self.sides[1]: _mapped(right, backward, forward)}

    def centred(self, beliefs: Beliefs) -> dict[Variable, Any]:
        """Move each side's mean over its elements into the other side's bias."""
        moved = {}
        for side, bias in enumerate(self.biases):
            if bias is not None:
                ours, theirs = (moved.get(each, beliefs[each]) for each in (self.sides[side], self.sides[1 - side]))
                centre = theirs.mean.mean(axis=0)
                moved[self.sides[1 - side]] = theirs.at(theirs.mean - centre)
                moved[bias] = beliefs[bias].at(beliefs[bias].mean + ours.mean @ centre)
        return moved


def symmetries(rules: Sequence[Messenger], rules_of: Mapping[Variable, Sequence[Messenger]]) -> Iterator[Symmetry]:
    """The products of two plates of vectors that nothing else reads."""
    for rule in rules:
        terms = rule.sum.terms if isinstance(rule, ScalarRule) else []
        for product in (term for term in terms if isinstance(term, Product)):
            if all(
                each.event
                and each.size
                and each.observed is None
                and len(rules_of[each]) == 2
                and each not in rule.coupled
                for each in product.variables
            ):
                # The side whose prior is fixed goes first.
                order = sorted((0, 1), key=lambda side: len(rules_of[product.variables[side]][0].unknowns))
                biases = [_bias(terms, product, side) for side in order]
                yield Symmetry(rule, [product.variables[side] for side in order], biases)


def _bias(terms: Sequence[Any], product: Product, side: int) -> Variable | None:
    for variable, _, ids, weights in (term.entries for term in terms if isinstance(term, Multiples)):
        is_alike = np.array_equal(ids, product.ids[side]) and np.array_equal(weights, product.weights)
        if is_alike and variable.size == product.variables[side].size and variable.observed is None:
            return variable
    return None


def _second_moment(belief: VectorGaussian) -> Floats:
    return belief.cov.mean(axis=0) + belief.mean.T @ belief.mean / len(belief.mean)


def _mapped(belief: VectorGaussian, matrix: Floats, dual: Floats) -> VectorGaussian:
    """The belief of `matrix @ x`. `dual` is the transpose of its inverse."""
    return VectorGaussian(belief.mean @ matrix.T, dual @ belief.precision @ dual.T)
