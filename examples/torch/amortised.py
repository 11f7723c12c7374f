"""Train a network to give a mean-field posterior in one pass, from the evidence lower bound alone.

    python examples/torch/amortised.py

Hidden spins on a grid are seen through Gaussian noise. Training sees only the readings: no spin and no marginal.
"""

import argparse

import torch
from torch import nn

import sumprod as sp

SPINS = torch.tensor([-1.0, 1.0])


def readings(prior, count, size, noise, seed):
    """Draws from the model, of shape (count, 1, size, size)."""
    spins = SPINS[torch.tensor(sp.infer(prior).sample(count, seed=seed).to_numpy())]
    return (spins + noise * torch.randn(spins.shape)).view(count, 1, size, size)


def log_likelihoods(seen, noise):
    """The log likelihood of each state of each spin, less a constant: shape (count, spins, 2)."""
    return seen.flatten(1)[..., None] * SPINS / noise**2


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--size", type=int, default=8, help="the grid's side, which exact inference must manage")
    parser.add_argument("--coupling", type=float, default=0.25)
    parser.add_argument("--noise", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    torch.manual_seed(options.seed)
    prior = sp.FactorGraph()
    spins = prior.add_variables("spin", shape=(options.size, options.size), states=2)
    prior.add_factors(sp.grid_edges(spins), log_table=options.coupling * torch.outer(SPINS, SPINS).numpy())
    test, training = readings(prior, 5200, options.size, options.noise, options.seed).split([200, 5000])
    mean_field = sp.nn.Inference(prior, "mean-field")
    network = nn.Sequential(
        nn.Conv2d(1, 24, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(24, 24, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(24, 2, 3, padding=1),
    )

    def posterior(seen):
        """Logits of shape (count, spins, 2). The network adds what the neighbours say to each spin's own reading."""
        return log_likelihoods(seen, options.noise) + network(seen).flatten(2).mT

    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, options.steps)
    for _ in range(options.steps):
        seen = training[torch.randint(len(training), (32,))]
        optimiser.zero_grad()
        (-mean_field.elbo(posterior(seen), log_likelihoods(seen, options.noise)).mean()).backward()
        optimiser.step()
        schedule.step()

    results, unary = {}, log_likelihoods(test, options.noise)
    with torch.no_grad():
        exact = sp.nn.Inference(prior)(unary)
        rivals = {"readings alone": unary, "network": posterior(test), "iterated": mean_field.log_marginals(unary)}
        for name, logits in rivals.items():
            gap = results[name] = (exact.log_z - mean_field.elbo(logits, unary)).mean().item()
            error = (logits.softmax(2) - exact.marginals).abs().mean()
            print(f"{name:14}  ELBO {gap:.3f} below log Z, mean error of marginals {error:.4f}")
    return results


if __name__ == "__main__":
    main()
