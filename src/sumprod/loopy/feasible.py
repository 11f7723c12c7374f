"""A bounded search for an assignment whose score is not zero.

The factors that have zeros are constraints. The search maintains arc consistency over them, and branches on a
state or its removal. It takes next the variable with the most conflicts for each live state, and starts again at
growing intervals so that those come first. Of the live states it tries the one that the preferences and the
factors already decided like best.

Its work is counted, never timed, and it draws no random numbers: one input always gives one answer.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs, starts_of
from sumprod.loopy.families import CHAIN
from sumprod.loopy.scoring import Factors, Scorer, add_conditional, direct_log, state_count
from sumprod.model.graphs import Graph
from sumprod.runtime import helper, inline, kernel, progress, wide
from sumprod.structure.incidence import Incidence

# Work is counted in steps of about this many nanoseconds. A large model gets a number of passes over it besides.
_STEP_TIME, MOST_STEPS, _MOST_PASSES = 10.0, 4e8, 30
# The first call is short, so that an easy search can be interpreted and a hard one is soon compiled.
_FIRST_STEPS, _STEPS_A_CALL = 2_000, 10_000_000
_BRANCH_STEPS = 20
_FIRST_RESTART, _RESTART_GROWTH = 30, 1.2
# Preferences are kept finite, since a state that is not preferred at all is still allowed.
_MOST_PREFERENCE = 1e30

_SEARCHING, _FOUND, _IMPOSSIBLE = 0, 1, 2
_DEPTH, _TRAIL_LENGTH, _QUEUE_HEAD, _QUEUE_LENGTH, _CONFLICTS, _RESTART_AT = range(6)


class Found(NamedTuple):
    """The end of a search. With no `states`, `impossible` tells a proof that there are none from a spent budget."""

    states: Ints | None
    impossible: bool


class Verdict(NamedTuple):
    """Whether any assignment is possible, and the steps that it took to ask."""

    impossible: bool
    live: Flags | None  # If the steps ran out: the states that are not yet ruled out.
    steps: float


class _Domains(NamedTuple):
    """The live states of each variable, and a tournament whose winner is the variable to branch on."""

    state_starts: Ints
    states: Ints  # A variable's live states come first in its run, so restoring its size restores them.
    sizes: Ints
    weights: Floats
    winners: Ints  # Node i plays nodes 2i and 2i + 1. The second half holds the variables.


class _Search(NamedTuple):
    """All that a search must keep between calls, and its working space."""

    counters: Ints
    trail_variables: Ints  # Each narrowing, and the size before it.
    trail_sizes: Ints
    branch_variables: Ints  # Each open branch, and the length of the trail before it.
    branch_states: Ints
    branch_trails: Ints
    queue: Ints  # A ring of the constraints to revise.
    wakes: Flags  # The constraints that are not in the queue.
    supported: Flags  # For all states end to end.
    digits: Ints
    states: Ints  # Right for the variables that have one live state.
    paths: Floats
    logs: Floats


class FeasibleSearch:
    """Finds assignments of one model that no zero rules out.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> _ = graph.add_factor(x, table=[[0, 1], [1, 0]])
    >>> FeasibleSearch(graph).find(np.zeros(4), np.array([0, 3.0, 0, 1])).states.tolist()
    [1, 0]
    """

    def __init__(self, model: Graph) -> None:
        self.model, self.scorer = model, Scorer(model)

    @functools.cached_property
    def constrains(self) -> Flags:
        """Which factors have zeros. A chain is also zero wherever it has no path."""
        factors = self.scorer.factors
        return self.scorer.has_zero | (factors.rules == CHAIN)[factors.group_of]

    @functools.cached_property
    def pass_steps(self) -> float:
        """About the steps of one pass over the model."""
        factors = self.scorer.factors
        lengths = factors.row_lengths[factors.group_of[self.constrains]]
        return self.scorer.time + float(factors.state_starts[-1] + lengths.sum())

    @functools.cached_property
    def _is_constrained(self) -> Flags:
        factors = self.scorer.factors
        constrained = factors.members[self.constrains.repeat(np.diff(factors.starts))]
        return np.bincount(constrained, minlength=len(self.model.variables)) > 0

    def decide(self, allowed: Flags, steps: float) -> Verdict:
        """Search among the allowed states, end to end, for at most about so many steps."""
        starts = self.scorer.factors.state_starts
        sizes = np.add.reduceat(allowed, starts[:-1], dtype=np.int32)
        if not sizes.all():
            return Verdict(True, None, 0)
        # The first states meet any linear code, where searches do badly.
        if self.scorer.log_score(np.zeros(len(allowed)), _first_marked(allowed, starts[:-1])) > -math.inf:
            return Verdict(False, None, 0)
        domains = _domains(starts, allowed, sizes, np.where(self._is_constrained, 1.01, 0.01))
        outcome, search, spent = self._search(domains, np.zeros(len(allowed)), steps)
        if outcome != _SEARCHING:
            return Verdict(outcome == _IMPOSSIBLE, None, spent)
        if search.counters[_DEPTH]:
            guessed = slice(search.branch_trails[0], search.counters[_TRAIL_LENGTH])
            np.maximum.at(sizes, search.trail_variables[guessed], search.trail_sizes[guessed])
        live = np.zeros(len(allowed), bool)
        live[starts[:-1].repeat(sizes) + domains.states[runs(starts[:-1], sizes)]] = True
        return Verdict(False, live, spent)

    def find(self, log_prior: Floats, preferences: Floats) -> Found:
        """Search for an assignment of non-zero score.

        Parameters
        ----------
        log_prior
            For all states end to end: the factors over one variable, and the evidence.
        preferences
            Of the same shape, and on the scale of logs. Higher is better. They rule nothing out.
        """
        scorer, allowed = self.scorer, log_prior > -math.inf
        counts, firsts = scorer.graph.sizes, scorer.factors.state_starts[:-1]
        sizes = np.add.reduceat(allowed, firsts, dtype=np.int32)
        if not sizes.all():
            return Found(None, impossible=True)
        liking = np.where(allowed, np.fmax(preferences, -_MOST_PREFERENCE).clip(max=_MOST_PREFERENCE), -math.inf)
        shortfall = liking - np.maximum.reduceat(liking, firsts).repeat(counts)
        # The variables that are surest of their state go first, until conflicts say otherwise.
        sureness = 1 / np.add.reduceat(np.exp(shortfall), firsts)
        domains = _domains(scorer.factors.state_starts, allowed, sizes, (self._is_constrained + 0.01) * sureness)
        plain = [_first_marked(marks, firsts) for marks in (shortfall == 0, allowed)]

        outcome, search, _ = self._search(domains, shortfall, MOST_STEPS + _MOST_PASSES * self.pass_steps)
        if outcome == _IMPOSSIBLE:
            return Found(None, impossible=True)
        # The favourite states may score higher. The first states meet any linear code, where searches do badly.
        candidates = [search.states, *plain] if outcome == _FOUND else plain
        scores = [scorer.log_score(log_prior, each) for each in candidates]
        return Found(candidates[int(np.argmax(scores))] if max(scores) > -math.inf else None, impossible=False)

    def _search(self, domains: _Domains, liking: Floats, most_steps: float) -> tuple[int, _Search, float]:
        scorer, cells, variables = self.scorer, len(domains.states), len(domains.sizes)
        queue = np.flatnonzero(self.constrains)
        search = _Search(
            counters=np.array([0, 0, 0, len(queue), 0, _FIRST_RESTART]),
            trail_variables=np.empty(cells, np.int32),
            trail_sizes=np.empty(cells, np.int32),
            branch_variables=np.empty(variables, np.int64),
            branch_states=np.empty(variables, np.int64),
            branch_trails=np.empty(variables, np.int64),
            queue=queue,
            wakes=np.zeros(len(self.constrains), bool),
            supported=np.zeros(cells, bool),
            digits=np.empty(variables, np.int32),
            states=domains.states[domains.state_starts[:-1]],
            paths=scorer.paths(),
            logs=np.empty(scorer.graph.sizes.max(initial=1)),
        )
        outcome, left, steps = _SEARCHING, most_steps, _FIRST_STEPS
        _seed_tournament.sized(_STEP_TIME * variables)(domains)
        while outcome == _SEARCHING and left > 0:
            run = _advance.sized(_STEP_TIME * max(steps, self.pass_steps))
            outcome, spent = run(scorer.factors, scorer.incidence, liking, domains, search, steps)
            left, steps = left - spent, math.ceil(min(4 * steps, _STEPS_A_CALL, left - spent))
            progress.report("Searching for a possible assignment")
        return outcome, search, most_steps - left


def _first_marked(marks: Flags, firsts: Ints) -> Ints:
    """Each variable's first marked state. Every variable has one."""
    cells = np.flatnonzero(marks)
    return (cells[cells.searchsorted(firsts)] - firsts).astype(np.int32)


def _domains(state_starts: Ints, allowed: Flags, sizes: Ints, weights: Floats) -> _Domains:
    cells, states = np.flatnonzero(allowed), np.zeros(len(allowed), np.int32)
    firsts = state_starts[:-1].repeat(sizes)
    states[firsts + np.arange(len(cells)) - starts_of(sizes)[:-1].repeat(sizes)] = cells - firsts
    return _Domains(state_starts, states, sizes, weights, np.tile(np.arange(len(sizes), dtype=np.int32), 2))


@inline
def _urgency(domains: _Domains, variable: int) -> float:
    return domains.weights[variable] / domains.sizes[variable] if domains.sizes[variable] > 1 else -1.0


@inline
def _play(domains: _Domains, node: int) -> None:
    left, right = wide(domains.winners[2 * node]), wide(domains.winners[2 * node + 1])
    domains.winners[node] = right if _urgency(domains, right) > _urgency(domains, left) else left


@kernel
def _seed_tournament(domains: _Domains) -> None:
    for node in range(len(domains.sizes) - 1, 0, -1):
        _play(domains, node)


@helper
def _replay(domains: _Domains, variable: int) -> None:
    """Bring the tournament up to date with one variable's size and weight."""
    node = (len(domains.sizes) + variable) // 2
    while node:
        before = domains.winners[node]
        _play(domains, node)
        node = 0 if before == domains.winners[node] and before != variable else node // 2


@helper
def _keep_supported(graph: Incidence, domains: _Domains, search: _Search, variable: int) -> int:
    """Narrow a variable to its supported states, clear their marks, and wake its constraints. Gives the steps."""
    first, size, counters = domains.state_starts[variable], 0, search.counters
    live = domains.states[first : first + domains.sizes[variable]]
    for place in range(len(live)):
        if search.supported[first + live[place]]:
            search.supported[first + live[place]] = False
            live[size], live[place] = live[place], live[size]
            size += 1
    search.states[variable] = live[0]
    if size == len(live):
        return size
    search.trail_variables[counters[_TRAIL_LENGTH]] = variable
    search.trail_sizes[counters[_TRAIL_LENGTH]] = len(live)
    counters[_TRAIL_LENGTH] += 1
    domains.sizes[variable] = size
    _replay(domains, variable)
    around = graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]
    for factor in around:
        if search.wakes[factor]:
            search.wakes[factor] = False
            search.queue[(counters[_QUEUE_HEAD] + counters[_QUEUE_LENGTH]) % len(search.queue)] = factor
            counters[_QUEUE_LENGTH] += 1
    return _BRANCH_STEPS + len(live) + len(around)


@helper
def _support_by_cells(factors: Factors, factor: int, domains: _Domains, search: _Search) -> tuple[bool, int]:
    """Mark the states that lie in a live cell above zero. Gives whether there is such a cell, and the steps."""
    scope = factors.members[factors.starts[factor] : factors.starts[factor + 1]]
    unsupported, steps, possible = 0, 1, False
    for variable in scope:
        unsupported += domains.sizes[variable]
        search.digits[variable], search.states[variable] = 0, domains.states[domains.state_starts[variable]]
    while True:
        steps += len(scope)
        if direct_log(factors, factor, search.states) > -math.inf:
            possible = True
            for variable in scope:
                cell = domains.state_starts[variable] + search.states[variable]
                unsupported -= 0 if search.supported[cell] else 1
                search.supported[cell] = True
        place = len(scope) - 1
        while place >= 0:
            variable = scope[place]
            digit = search.digits[variable] + 1 if search.digits[variable] + 1 < domains.sizes[variable] else 0
            search.digits[variable] = digit
            search.states[variable] = domains.states[domains.state_starts[variable] + digit]
            if digit:
                break
            place -= 1
        if place < 0 or unsupported == 0:
            return possible, steps


@inline
def _is_live(domains: _Domains, variable: int, state: int) -> bool:
    found = False
    for each in domains.states[domains.state_starts[variable] :][: domains.sizes[variable]]:
        found |= each == state
    return found


@helper
def _support_by_paths(factors: Factors, factor: int, domains: _Domains, search: _Search) -> tuple[bool, int]:
    """The same for a chain: mark the states that a whole path of live moves reads."""
    group, marks = factors.group_of[factor], search.paths
    scope = factors.members[factors.starts[factor] : factors.starts[factor + 1]]
    moves = factors.moves[factors.first_moves[group] : factors.first_moves[group + 1]]
    unreached, reached, on_path, last = 0.0, 1.0, 2.0, factors.memories[group] - 1
    for memory in range(last + 1):
        marks[memory] = unreached if memory else reached
    for turn in range(2 * len(moves)):
        forwards = turn < len(moves)
        if turn == len(moves) and marks[last] == reached:
            marks[last] = on_path
        number = turn if forwards else 2 * len(moves) - 1 - turn
        variable, state = wide(scope[moves[number, 0]]), moves[number, 1]
        source, target = moves[number, 2], moves[number, 3]
        is_open = marks[source] != unreached and factors.logs[factors.first_logs[factor] + number] > -math.inf
        if is_open and _is_live(domains, variable, state):
            if forwards:
                marks[target] = reached
            elif marks[target] == on_path:
                marks[source] = on_path
                search.supported[domains.state_starts[variable] + state] = True
    return marks[last] != unreached, 1 + 2 * len(moves)


@helper
def _favourite(
    factors: Factors, graph: Incidence, liking: Floats, domains: _Domains, search: _Search, variable: int
) -> tuple[int, int]:
    """The live state with the best sum of its preference and the factors that it would decide, and the steps."""
    count, steps = state_count(factors, variable), _BRANCH_STEPS
    for state in range(count):
        search.logs[state] = liking[factors.state_starts[variable] + state]
    for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
        decides = True
        for member in factors.members[factors.starts[factor] : factors.starts[factor + 1]]:
            steps += 1
            if member != variable and domains.sizes[member] > 1:
                decides = False
                break
        if decides:
            add_conditional(factors, wide(factor), variable, search.states, search.paths, search.logs)
            steps += count
    best = domains.states[domains.state_starts[variable]]
    for state in domains.states[domains.state_starts[variable] :][: domains.sizes[variable]]:
        if search.logs[state] > search.logs[best]:
            best = state
    return wide(best), steps


@helper
def _undo_branches(domains: _Domains, search: _Search, depth: int) -> None:
    """Go back to just before the branch at this depth was taken."""
    for entry in range(search.counters[_TRAIL_LENGTH] - 1, search.branch_trails[depth] - 1, -1):
        domains.sizes[search.trail_variables[entry]] = search.trail_sizes[entry]
        _replay(domains, wide(search.trail_variables[entry]))
    search.counters[_DEPTH], search.counters[_TRAIL_LENGTH] = depth, search.branch_trails[depth]


@inline
def _next_constraint(search: _Search) -> int:
    factor = search.queue[search.counters[_QUEUE_HEAD]]
    search.counters[_QUEUE_HEAD] = (search.counters[_QUEUE_HEAD] + 1) % len(search.queue)
    search.counters[_QUEUE_LENGTH] -= 1
    return factor


@helper
def _back_out(graph: Incidence, domains: _Domains, search: _Search, culprits: Ints) -> int:
    """Blame a conflict on some variables. Then rule out the last branch's state, or start again. Gives the steps."""
    counters = search.counters
    while counters[_QUEUE_LENGTH]:
        search.wakes[_next_constraint(search)] = True
    for culprit in culprits:
        domains.weights[culprit] += 1
        _replay(domains, wide(culprit))
    counters[_CONFLICTS] += 1
    # A refutation of the first branch holds for good, so it is never given up for a restart.
    if counters[_CONFLICTS] >= counters[_RESTART_AT] and counters[_DEPTH] > 1:
        counters[_CONFLICTS], counters[_RESTART_AT] = 0, int(_RESTART_GROWTH * counters[_RESTART_AT]) + 1
        _undo_branches(domains, search, wide(0))
        return _BRANCH_STEPS
    _undo_branches(domains, search, counters[_DEPTH] - 1)
    variable, refuted = search.branch_variables[counters[_DEPTH]], search.branch_states[counters[_DEPTH]]
    for state in domains.states[domains.state_starts[variable] :][: domains.sizes[variable]]:
        search.supported[domains.state_starts[variable] + state] = state != refuted
    return _BRANCH_STEPS + _keep_supported(graph, domains, search, variable)


@kernel
def _advance(
    factors: Factors, graph: Incidence, liking: Floats, domains: _Domains, search: _Search, most_steps: int
) -> tuple[int, int]:
    """Revise constraints, and branch when none is waiting. Gives the outcome so far, and the steps."""
    counters, spent = search.counters, 0
    while spent < most_steps:
        if counters[_QUEUE_LENGTH]:
            factor = _next_constraint(search)
            scope = factors.members[factors.starts[factor] : factors.starts[factor + 1]]
            if factors.rules[factors.group_of[factor]] == CHAIN:
                possible, steps = _support_by_paths(factors, factor, domains, search)
            else:
                possible, steps = _support_by_cells(factors, factor, domains, search)
            if possible:
                for member in scope:
                    steps += _keep_supported(graph, domains, search, wide(member))
            elif counters[_DEPTH] == 0:
                return _IMPOSSIBLE, spent
            search.wakes[factor] = True
            if not possible:
                steps += _back_out(graph, domains, search, scope)
        elif len(domains.sizes) == 0 or domains.sizes[domains.winners[1]] == 1:
            return _FOUND, spent
        else:
            variable, depth = wide(domains.winners[1]), counters[_DEPTH]
            state, steps = _favourite(factors, graph, liking, domains, search, variable)
            search.branch_variables[depth], search.branch_states[depth] = variable, state
            search.branch_trails[depth], counters[_DEPTH] = counters[_TRAIL_LENGTH], depth + 1
            search.supported[domains.state_starts[variable] + state] = True
            steps += _keep_supported(graph, domains, search, variable)
        spent += steps
    return _SEARCHING, spent
