"""What BP misses on short loops, as a correction to the tables of their factors.

BP takes a factor's neighbours to be independent, and round a loop they are not. So each loop of three or four
factors over two variables keeps a correction to each of its tables, and forms a belief of its own:

    loop belief = product over its factors of (belief / correction) / product over its variables of belief

The `disagreement` is the log ratio of that belief's marginals to the factors' beliefs. Steps along it lead towards a
stationary point of the Kikuchi free energy of those loops. How far to step is left to `learned.py`.
"""

import collections
import itertools
import math

import numpy as np
import torch
from torch import Tensor

from sumprod.nn.logs import finite, log_sum, normalised
from sumprod.nn.propagation import factor_scores
from sumprod.nn.structure import Potentials, Structure

# Loops avoid variables with more neighbours than this, so that their number stays in proportion to the graph.
MOST_NEIGHBOURS = 8
# A loop can rule out a cell that BP allows. One step then moves its log by no more than this.
_LARGEST_STEP = 8.0


def short_loops(pairs: list[list[int]]) -> list[tuple[int, ...]]:
    """The variables, in order, of each triangle and each square with no chord. A repeated pair is in none."""
    counts = collections.Counter(map(frozenset, pairs))
    joined: dict[int, set[int]] = collections.defaultdict(set)
    for one, other in pairs:
        joined[one].add(other)
        joined[other].add(one)
    usable = {
        variable: {other for other in others if counts[frozenset((variable, other))] == 1}
        for variable, others in joined.items()
        if len(others) <= MOST_NEIGHBOURS
    }
    loops: list[tuple[int, ...]] = []
    for first, neighbours in usable.items():
        later = sorted(other for other in neighbours if other > first and other in usable)
        for left, right in itertools.combinations(later, 2):
            if right in usable[left]:
                loops.append((first, left, right))
            elif right not in joined[left]:
                across = (usable[left] & usable[right]) - joined[first]
                loops += [(first, left, far, right) for far in sorted(across) if far > first and far in usable]
    return loops


class Loops:
    """The short loops of a graph. A link is one factor of one loop, turned to face the way the loop runs.

    Corrections and disagreements have the shape (batch, states, states, links). Links lie by the length of their
    loop, then by their place in it, then by loop.

    Attributes
    ----------
    edges
        Shape (2, links): the two edges of each link's factor.
    shares
        Shape (links,): one, or less on a factor that is in more than two loops, whose steps would add up.
    """

    def __init__(self, structure: Structure, device: torch.device) -> None:
        self._structure, states = structure, structure.state_count
        self._families = [place for place, family in enumerate(structure.families) if len(family.shape) == 2]
        families = [structure.families[place] for place in self._families]
        edges = [family.first_edge + np.arange(2 * family.size).reshape(2, -1) for family in families]
        pairs = [scope for f in families for group in f.groups for scope in structure.groups[group].scopes.tolist()]
        links = {}
        for factor, (one, other) in enumerate(pairs):
            links[one, other], links[other, one] = (factor, 0), (factor, 1)
        loops, rows = short_loops(pairs), []
        self._blocks: list[tuple[int, int]] = []
        for length in sorted(set(map(len, loops))):
            alike = [loop for loop in loops if len(loop) == length]
            self._blocks.append((length, len(alike)))
            rows += [links[loop[place - 1], loop[place]] for place in range(length) for loop in alike]
        factors, turned = np.array(rows, np.int64).reshape(-1, 2).T
        cells = np.arange(states**2).reshape(states, states, 1)
        self._pair_count, self.link_count = len(pairs), len(rows)
        cells = np.where(turned, cells.swapaxes(0, 1), cells) * len(pairs) + factors
        self._cells = torch.tensor(cells.ravel(), device=device)
        self.edges = torch.tensor(np.hstack([np.empty((2, 0), np.int64), *edges])[:, factors], device=device)
        self.shares = torch.tensor(2 / np.bincount(factors)[factors].clip(2), dtype=torch.float32, device=device)

    def corrected(self, potentials: Potentials, corrections: Tensor) -> Potentials:
        """The potentials with each factor's corrections added to its table."""
        batch, states = corrections.shape[:2]
        totals = corrections.new_zeros(batch, states**2 * self._pair_count)
        totals = totals.index_add(1, self._cells, corrections.flatten(1)).view(batch, states, states, self._pair_count)
        tables, families = list(potentials.tables), self._structure.families
        parts = torch.split(totals, [families[place].size for place in self._families], -1)
        for place, part in zip(self._families, parts, strict=True):
            rows, columns = families[place].shape
            tables[place] = tables[place] + part[:, :rows, :columns]
        return potentials._replace(tables=tuple(tables))

    def disagreement(self, corrected: Potentials, cavities: Tensor, corrections: Tensor) -> Tensor:
        """For each link, the log of its loop's belief about it over its factor's own belief. It is always finite."""
        own = self._beliefs(corrected, cavities)
        # Each variable of a loop is in two links, which share the division by its belief.
        halves = (finite(log_sum(own, 1)).unsqueeze(1) + finite(log_sum(own, 2)).unsqueeze(2)) / 2
        links = own - halves - corrections
        blocks = torch.split(links, [length * count for length, count in self._blocks], -1)
        rest = [
            _rest_of_loop(torch.unflatten(block, -1, shape)) for block, shape in zip(blocks, self._blocks, strict=True)
        ]
        gap = normalised(links + torch.cat(rest, -1), (1, 2)) - finite(own)
        return gap.clamp(-_LARGEST_STEP, _LARGEST_STEP).masked_fill(own == -math.inf, 0)

    def _beliefs(self, potentials: Potentials, cavities: Tensor) -> Tensor:
        states, parts = self._structure.state_count, []
        for place in self._families:
            family = self._structure.families[place]
            logs = normalised(factor_scores(family, potentials.tables[place], cavities), (1, 2))
            padding = (0, 0, 0, states - family.shape[1], 0, states - family.shape[0])
            parts.append(torch.nn.functional.pad(logs, padding, value=-math.inf))
        cells = torch.cat(parts, -1).flatten(1).index_select(1, self._cells)
        return cells.view(len(cells), states, states, self.link_count)


def _rest_of_loop(links: Tensor) -> Tensor:
    """For links of shape (batch, states, states, length, loops), the product of the other links of each one's loop."""
    path = links.roll(-1, 3)
    for ahead in range(2, links.shape[3]):
        path = log_sum(path.unsqueeze(3) + links.roll(-ahead, 3).unsqueeze(1), 2)
    return path.transpose(1, 2).flatten(3)
