"""Belief propagation with a small recurrent network that sets each message's damping, and corrects it.

The network treats all states alike, all edges alike and all places of a scope alike. So one set of weights serves
any graph, and symmetries such as flipping spins hold by construction and need not be learned.

Its memory has the shape (channels, batch, states, edges): that of the messages, with one more axis in front.
"""

import collections
import functools
import math
import operator
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from sumprod.model import options
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor
from sumprod.nn.bridge import eager
from sumprod.nn.checks import check_possible
from sumprod.nn.logs import Axes, normalised
from sumprod.nn.loops import Loops
from sumprod.nn.propagation import beliefs, cavities, damp, send, to_edges, uniform_messages
from sumprod.nn.structure import Potentials, Structure

# The network sees no log below this, so zeros and huge penalties look like any other very unlikely state.
_FLOOR = -12.0
# A probability and a log for the new message, the old one and the cavity; and how closely the factor ties its scope.
_FEATURES = 7


class LearnedPropagation(nn.Module):
    """Parallel belief propagation with learned damping and corrections. Untrained, it is plain BP.

    Each round computes BP's own new messages, updates a memory for each state of each edge, and then sends

        message = normalised((1 + gain) * damp(new, old, damping) + shift)

    The memory gives a `damping` and a `gain` for each edge and a `shift` for each state. It also gives the
    size of a step by which each short loop corrects the tables that its messages are made from. A state that BP
    rules out stays ruled out, and no other state ever is.

    Parameters
    ----------
    rounds
        How many rounds to run. There is no test of convergence.
    channels
        The width of the memory.
    damping
        The damping before any training. With 0 there is never any, and only the corrections are learned.
    loops
        Whether to correct for triangles and squares of factors over two variables. Each costs `states ** 3` a round.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> _ = graph.add_factor(x, table=[[1, 2], [3, 4]])
    >>> LearnedPropagation()(graph).exp().detach()
    tensor([[0.3000, 0.7000],
            [0.4000, 0.6000]])
    """

    def __init__(self, rounds: int = 30, *, channels: int = 8, damping: float = 0.5, loops: bool = True) -> None:
        super().__init__()
        self.rounds, self.damping = options.count("rounds", rounds, 1), options.fraction("damping", damping)
        self.channels, self.loops = options.count("channels", channels, 1), loops
        self.reading = _Mixing(_FEATURES + 3 * channels, channels)
        self.pooling = _Mixing(channels, channels)
        self.writing = _Mixing(channels, 2 * channels)
        self.speaking = _Mixing(_FEATURES + 2 * channels, channels)
        self.controls = _Mixing(channels, 4)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget all training, and be plain BP again."""
        for layer in (self.reading, self.pooling, self.writing, self.speaking):
            layer.reset_parameters()
        nn.init.zeros_(self.controls.weight)
        nn.init.zeros_(self.controls.bias)

    @eager
    def forward(
        self, graph: Graph, unary: Tensor | None = None, log_tables: Mapping[Factor, Tensor] | None = None
    ) -> Tensor:
        """The logs of the beliefs, of shape `(variables, states)`, after a batch axis if an argument has one.

        Parameters
        ----------
        graph
            Any discrete graph. `states` is the most that one of its variables has, and those it lacks get `-inf`.
        unary
            Log potentials to add, of shape `(variables, states)` or a batch of those. `-inf` rules a state out.
        log_tables
            `{factor: tensor}`, in place of those factors' own log tables, each with or without a batch axis.
        """
        return collections.deque(self.steps(graph, unary, log_tables), maxlen=1)[0]

    def steps(
        self, graph: Graph, unary: Tensor | None = None, log_tables: Mapping[Factor, Tensor] | None = None
    ) -> Iterator[Tensor]:
        """What `forward` would give after each round. A loss over several of them trains more steadily."""
        weight = self.controls.weight
        structure = Structure(graph).to(weight)
        numbers = structure.numbers(unary, log_tables)
        potentials = structure.assembled(numbers)
        messages = uniform_messages(structure, potentials)
        edges = _Edges(structure, potentials, weight.dtype)
        memory = weight.new_zeros(self.channels, *messages.shape)
        loops = Loops(structure, weight.device) if self.loops else None
        links = loops.link_count if loops else 0
        corrections = messages.new_zeros(*messages.shape[:2], structure.state_count, links)
        corrected, outgoing = potentials, cavities(structure, potentials, messages)
        for _ in range(self.rounds):
            new = send(structure, corrected, outgoing)
            memory = self._remembered(memory, edges.features(new, messages, normalised(outgoing, 1)), edges)
            controls = self.controls(memory).to(new.dtype)
            odds, gain, step = edges.mean_over_states(controls[1:]).to(new.dtype)
            messages = self._damped(new, messages, odds)
            messages = normalised(messages + gain.tanh() * messages.clamp(min=_FLOOR) + controls[0], 1)
            outgoing = cavities(structure, potentials, messages)
            if loops and links:
                rate = step[..., loops.edges].mean(2, keepdim=True).tanh() * loops.shares
                corrections = corrections + rate * loops.disagreement(corrected, outgoing, corrections)
                corrected = loops.corrected(potentials, corrections)
            logs = beliefs(structure, potentials, messages).transpose(1, 2)
            check_possible((logs != -math.inf).any(2).all(1) & (potentials.constant != -math.inf), numbers.batched)
            yield logs if numbers.batched else logs[0]

    def _remembered(self, memory: Tensor, features: Tensor, edges: "_Edges") -> Tensor:
        """Memories travel as messages do: over a variable's other edges, then across the factor."""
        beside = edges.beside(memory)
        across = edges.across(self.speaking(features, memory, beside).tanh())
        hidden = self.reading(features, memory, beside, across)
        hidden = nn.functional.silu(hidden + self.pooling(edges.mean_over_states(hidden.relu())))
        candidate, gate = self.writing(hidden).to(memory.dtype).chunk(2)
        return torch.lerp(memory, candidate.tanh(), gate.sigmoid())

    def _damped(self, new: Tensor, old: Tensor, odds: Tensor) -> Tensor:
        if not self.damping:
            return new
        damping = (math.log(self.damping / (1 - self.damping)) + odds).sigmoid()
        # The limit keeps some of the new message, where a sigmoid would round to one.
        return damp(new, old, damping.clamp(max=max(self.damping, 0.999)))

    def extra_repr(self) -> str:
        return f"rounds={self.rounds}, channels={self.channels}, damping={self.damping}, loops={self.loops}"


class _Mixing(nn.Linear):
    """A linear map over the first axis of some tensors, joined along it."""

    def forward(self, *parts: Tensor) -> Tensor:
        values = torch.cat(parts) if len(parts) > 1 else parts[0]
        mixed = torch.addmm(self.bias.unsqueeze(1), self.weight, values.flatten(1))
        return mixed.view(self.out_features, *values.shape[1:])


class _Edges:
    """The ways in which values move between the edges and states of one batch. None depends on their numbering."""

    def __init__(self, structure: Structure, potentials: Potentials, dtype: torch.dtype) -> None:
        self.structure, self.potentials, self.dtype = structure, potentials, dtype
        self.lacking = structure.at_edges(structure.lacking(potentials.prior))
        self.padded = len(set(structure.graph.variables.counts.tolist())) > 1
        self.shares = (~self.lacking).to(dtype) / (~self.lacking).sum(0)
        others = structure.at_edges(structure.degree(potentials.prior) - 1)
        self.neighbour_share = others.clamp(min=1).to(dtype).reciprocal()

        def agreement(table: Tensor, others: list[Tensor], axes: Axes) -> Tensor:
            """The chance that two draws of the other variables agree. The zeros widen a table that is shared."""
            return normalised(table + torch.zeros_like(others[0]), axes).exp().square().sum(axes)

        ties = to_edges(structure, potentials, structure.at_edges(potentials.prior), agreement)
        self.ties = ties.masked_fill(self.lacking, 0)

    def features(self, *logs: Tensor) -> Tensor:
        """Bounded views of normalised logs, which are zero where those favour no state."""
        floored = torch.stack(logs).clamp(min=_FLOOR)
        views = torch.cat([floored / 2, 2 * floored.exp()])
        return torch.cat([views - self.mean_over_states(views), 2 * self.ties.unsqueeze(0) - 1]).to(self.dtype)

    def mean_over_states(self, values: Tensor) -> Tensor:
        return (values * self.shares).sum(2, keepdim=True)

    def beside(self, values: Tensor) -> Tensor:
        """The mean over the other edges of each edge's variable."""
        return (self.structure.at_edges(self.structure.summed_at_variables(values)) - values) * self.neighbour_share

    def across(self, values: Tensor) -> Tensor:
        """The mean over the factor's other edges, expected under its table given the state on this one."""
        channels, batch = values.shape[:2]

        def expected(table: Tensor, others: list[Tensor], axes: Axes) -> Tensor:
            assert isinstance(axes, tuple)
            weights = (normalised(table, axes).exp() / len(others)).to(values.dtype)
            total = torch.unflatten(functools.reduce(operator.add, others), 0, (channels, batch))
            return (weights * total).flatten(0, 1).sum(axes)

        found = to_edges(self.structure, self.potentials, values.flatten(0, 1), expected).view_as(values)
        return found.masked_fill(self.lacking, 0) if self.padded else found
