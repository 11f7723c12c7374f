"""Chow-Liu from a data frame of strings, beside pomegranate, which needs PyTorch."""

import importlib.util

import numpy as np
import pandas as pd

import sumprod as sp
from benchmarks.harness import Failed, figure, milliseconds, print_head, print_row, speedup, timed

WORDS = np.array(["no", "yes", "maybe", "unknown"], object)


def drawn_frame(rows, columns, states):
    """Each column copies an earlier one in some share of the rows, and is drawn at random in the rest."""
    generator, drawn = np.random.default_rng(2027), []
    for column in range(columns):
        own = generator.integers(0, states, rows)
        if column:
            own = np.where(generator.random(rows) < generator.uniform(0.3, 0.8), drawn[generator.integers(column)], own)
        drawn.append(own)
    return pd.DataFrame({f"x{column}": WORDS[own] for column, own in enumerate(drawn)})


def ours():
    def parents(net):
        return [[net.variables.find(parent) for parent in net.parents(name)] for name in net.variables]

    return sp.learn.chow_liu, parents


def pomegranate():
    import torch
    from pomegranate.bayesian_network import BayesianNetwork

    def learn(frame):
        codes = np.stack([pd.factorize(frame[name])[0] for name in frame], axis=1)
        return BayesianNetwork(algorithm="chow-liu", check_data=False).fit(torch.from_numpy(codes))

    return learn, lambda model: [list(parents) for parents in model.structure]


def trees(rows=100_000, columns=100):
    names = ["States", "sumprod ms", "pomegranate ms", "Ratio", "Same tree", "Peak MB, ours / theirs"]
    print_head(f"Chow-Liu on {rows:,} rows of {columns} columns", names)
    for states in (2, 4):
        frame = drawn_frame(rows, columns, states)
        mine = timed(ours, [frame], [frame] * 10)
        theirs = Failed("not installed")
        if importlib.util.find_spec("pomegranate"):
            theirs = timed(pomegranate, [frame[:1000]], [frame] * 3)
        cells = [states, milliseconds(mine), milliseconds(theirs)]
        if not isinstance(mine, Failed) and not isinstance(theirs, Failed):
            is_same = mine.answers[0] == theirs.answers[0]
            peaks = " / ".join(figure(each.peak_bytes / 1e6) for each in (mine, theirs))
            cells += [f"{figure(speedup(mine, theirs))}x" * is_same, "yes" if is_same else "no", peaks]
        print_row(cells)
