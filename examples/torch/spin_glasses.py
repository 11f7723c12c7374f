"""Train learned BP on small spin glasses, and test it on new and larger ones against exact marginals.

python examples/torch/spin_glasses.py [--steps 150] [--side 6] [--test-sides 6 12 16]
"""

import argparse
from typing import NamedTuple

import numpy as np
import torch

import sumprod as sp

SPINS = np.array([-1.0, 1.0])


class Glasses(NamedTuple):
    """Models on one grid, with p(s) in proportion to exp(sum of field * s[i] + sum of coupling * s[i] * s[j])."""

    graph: sp.FactorGraph
    pairs: object
    unary: torch.Tensor  # (models, variables, 2)
    tables: torch.Tensor  # (models, edges, 2, 2)
    marginals: torch.Tensor  # (models, variables, 2), exact.

    def inputs(self, rows=slice(None)):
        return self.graph, self.unary[rows], {self.pairs: self.tables[rows]}


def draw(count, side, field_sd, generator, coupling_sd=2.0):
    graph = sp.FactorGraph()
    spins = graph.add_variables("spin", shape=(side, side), states=2)
    fields = graph.add_factors(spins.reshape(-1, 1), table=[1, 1])
    pairs = graph.add_factors(sp.grid_edges(spins), table=np.ones((2, 2)))
    unary = generator.normal(0, field_sd, (count, len(fields), 1)) * SPINS
    tables = generator.normal(0, coupling_sd, (count, len(pairs), 1, 1)) * np.outer(SPINS, SPINS)
    engine = sp.infer(graph)
    marginals = [
        engine.with_log_tables({fields: own, pairs: shared}).marginals()[spins.ravel()].to_numpy()
        for own, shared in zip(unary, tables, strict=True)
    ]
    return Glasses(graph, pairs, *(torch.tensor(np.array(each)).float() for each in (unary, tables, marginals)))


def damped_bp(glasses, rounds):
    """The marginals of the compiled engine, with the parallel schedule and a damping of 0.5."""
    engine = sp.infer(glasses.graph, "bp", schedule="parallel", damping=0.5, max_iterations=rounds, tolerance=0)
    fields, spins = glasses.graph.factors[0], np.arange(len(glasses.graph.variables))
    found = [
        engine.with_log_tables({fields: own, glasses.pairs: shared}).marginals()[spins].to_numpy()
        for own, shared in zip(glasses.unary.numpy(), glasses.tables.numpy(), strict=True)
    ]
    return torch.tensor(np.array(found))


def error(found, glasses):
    return float((found - glasses.marginals).abs().mean())


@torch.no_grad()
def learned_error(model, glasses):
    return error(model(*glasses.inputs()).exp(), glasses)


def train(model, training, validation, steps, batch):
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=steps, pct_start=0.15)
    for step in range(1, steps + 1):
        rows = torch.randint(len(training.unary), (batch,))
        late = torch.stack(list(model.steps(*training.inputs(rows)))[-10:])
        loss = (late.exp() - training.marginals[rows]).abs().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimiser.step()
        schedule.step()
        if step % 25 == 0:
            print(f"step {step}: validation error {learned_error(model, validation):.4f}", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--side", type=int, default=6, help="of the grids to train on")
    parser.add_argument("--models", type=int, default=1000, help="how many to train on")
    parser.add_argument("--field-sd", type=float, default=0.5)
    parser.add_argument("--test-sides", type=int, nargs="*", default=[6, 12, 16])
    parser.add_argument("--test-models", type=int, default=100, help="how many of each side")
    parser.add_argument("--no-loops", action="store_true", help="leave out the corrections for short loops")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    torch.manual_seed(options.seed)
    for_training, for_validation, for_tests = np.random.default_rng(options.seed).spawn(3)
    training = draw(options.models, options.side, options.field_sd, for_training)
    validation = draw(options.test_models, options.side, options.field_sd, for_validation)
    model = sp.nn.LearnedPropagation(options.rounds, loops=not options.no_loops)
    train(model, training, validation, options.steps, options.batch)

    print(f"Mean absolute error of the marginals\ngrid     always 0.5  BP {options.rounds:<5} BP 200   learned  ratio")
    ratios = []
    for side in options.test_sides:
        held_out = draw(options.test_models, side, options.field_sd, for_tests)
        short, long = (error(damped_bp(held_out, rounds), held_out) for rounds in (options.rounds, 200))
        learned = learned_error(model, held_out)
        ratios.append(learned / min(short, long))
        errors = f"{error(0.5, held_out):<11.4f} {short:<8.4f} {long:<8.4f} {learned:<8.4f}"
        print(f"{f'{side}x{side}':<8} {errors} {ratios[-1]:.2f}")
    return model, ratios


if __name__ == "__main__":
    main()
