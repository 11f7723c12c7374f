"""Smoothing, Viterbi and Baum-Welch beside hmmlearn and dynamax, on one sequence of symbols."""

import functools
import time
from typing import Any, NamedTuple

import numpy as np

import sumprod as sp
from benchmarks.harness import Failed, figure, isolated, peak_bytes, print_head, print_row, summary
from sumprod.runtime import jit_mode

SYMBOLS, ITERATIONS = 32, 10
JOBS = ("Smooth", "Viterbi", "Baum-Welch")
SIZES = ((4, 200_000), (16, 100_000), (64, 20_000), (4, 20))
# dynamax works in single precision by default.
TOLERANCES = {"hmmlearn": 1e-8, "dynamax": 5e-3}


class Case(NamedTuple):
    initial: Any
    transition: Any
    emission: Any
    symbols: Any


class Measure(NamedTuple):
    first: float
    best: float
    answer: Any


def random_case(states, steps):
    rng = np.random.default_rng(states)
    transition = 0.5 * rng.dirichlet(np.ones(states), states) + 0.5 * np.eye(states)
    tables = rng.dirichlet(np.ones(states)), transition, rng.dirichlet(np.ones(SYMBOLS), states)
    return Case(*tables, rng.integers(SYMBOLS, size=steps))


def ours(case):
    hmm = sp.HMM(case.initial, case.transition, sp.emissions.Categorical(case.emission))
    return (
        lambda: hmm.smooth(case.symbols).probabilities,
        lambda: hmm.viterbi(case.symbols).path,
        lambda: sp.learn.fit(hmm, case.symbols, max_iterations=ITERATIONS, tolerance=0).transition,
    )


def hmmlearn(case):
    import logging

    from hmmlearn.hmm import CategoricalHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)

    def model():
        settings = {"n_features": SYMBOLS, "n_iter": ITERATIONS, "tol": -np.inf, "init_params": ""}
        peer = CategoricalHMM(len(case.initial), implementation="scaling", **settings)
        peer.startprob_, peer.transmat_, peer.emissionprob_ = (table.copy() for table in case[:3])
        return peer

    peer, column = model(), case.symbols[:, np.newaxis]
    return lambda: peer.predict_proba(column), lambda: peer.predict(column), lambda: model().fit(column).transmat_


def dynamax(case):
    """Its inference functions, each compiled whole, which is faster than going through its model classes."""
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    @jax.jit
    def smooth(initial, transition, emission, symbols):
        return hmm_smoother(initial, transition, jnp.log(emission).T[symbols]).smoothed_probs

    @jax.jit
    def viterbi(initial, transition, emission, symbols):
        return hmm_posterior_mode(initial, transition, jnp.log(emission).T[symbols])

    @jax.jit
    def improve(initial, transition, emission, symbols):
        found = hmm_smoother(initial, transition, jnp.log(emission).T[symbols])
        counts = jax.ops.segment_sum(found.smoothed_probs, symbols, SYMBOLS).T
        tables = (table / table.sum(axis=1, keepdims=True) for table in (found.trans_probs, counts))
        return found.smoothed_probs[0], *tables, symbols

    def fit():
        point = given
        for _ in range(ITERATIONS):
            point = improve(*point)
        return np.asarray(point[1])

    given = tuple(map(jnp.asarray, case))
    return lambda: np.asarray(smooth(*given)), lambda: np.asarray(viterbi(*given)), fit


def comparable(job, answer, case):
    """Best paths can tie, so they are compared by their mean log score."""
    if job != "Viterbi":
        return np.array(answer[:: len(answer) // 1000 + 1])
    steps = np.log(case.transition[answer[:-1], answer[1:]]).sum() + np.log(case.emission[answer, case.symbols]).sum()
    return (np.log(case.initial[answer[0]]) + steps) / len(answer)


@jit_mode("on")  # A process interprets its first few tiny jobs, and this measures those that follow.
def measure(side, case, seconds):
    """Each job's first call, which loads or compiles, and the best of the later ones. Then the peak memory."""
    found = []
    for job, call in zip(JOBS, side(case), strict=True):
        times = []
        while len(times) < 3 or sum(times[1:]) < seconds:
            start = time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - start)
        found.append(Measure(times[0], min(times[1:]), comparable(job, answer, case)))
    return found, peak_bytes()


def passes(sizes=SIZES, seconds=0.4):
    """Baum-Welch is a whole fit of ten iterations, and its time is that of one. Short sequences are beside hmmlearn."""
    names, ratios = ("sumprod", *TOLERANCES), []
    columns = ["Job", "States", "Steps", *(f"{name} ns a step" for name in names), "Speed-up"]
    print_head("Hidden Markov models", [*columns, "First call s", "Peak MB"])
    for states, steps in sizes:
        case, is_long = random_case(states, steps), steps >= 1000
        sides = {
            name: isolated(functools.partial(measure, side, case, seconds), 60, capped=False)
            for name, side in zip(names, (ours, hmmlearn, dynamax), strict=True)
            if is_long or side is not dynamax
        }
        done = {name: found for name, found in sides.items() if not isinstance(found, Failed)}
        for number, job in enumerate(JOBS):
            runs = {name: found[0][number] for name, found in done.items()}
            cells = dict.fromkeys(names, "") | {name: sides[name].reason for name in sides.keys() - done.keys()}
            peers, ratio = [], ""
            for name, run in runs.items():
                cells[name] = figure(1e9 * run.best / steps / (ITERATIONS if job == "Baum-Welch" else 1))
                if name in TOLERANCES and "sumprod" in runs:
                    if np.abs(run.answer - runs["sumprod"].answer).max() < TOLERANCES[name]:
                        peers.append(run.best / runs["sumprod"].best)
                    else:
                        cells[name] += " (differs)"
            if peers:
                ratio = f"{figure(min(peers))}x"
                ratios += [min(peers)] * is_long
            firsts = " / ".join(figure(run.first) for run in runs.values())
            peaks = " / ".join(figure(found[1] / 1e6) for found in done.values())
            print_row([job, states, f"{steps:,}", *cells.values(), ratio, firsts, peaks])
    print(f"\nLong sequences, beside the faster peer: {summary(ratios)}.")
