"""The CRF layer beside pytorch-crf, and the memory of a gradient through belief propagation.

PyTorch is imported only in each side's own process, since its threads do not survive a fork.
"""

import functools
import time

import numpy as np

import sumprod as sp
from benchmarks.harness import (
    Failed,
    figure,
    isolated,
    milliseconds,
    peak_bytes,
    print_head,
    print_row,
    speedup,
    summary,
    timed,
)

# Sequences, steps and tags.
SHAPES = ((8, 20, 9), (32, 50, 17), (64, 200, 48))


def batch_of(shape, seed):
    """Emissions, tags, and a mask for sequences of half the steps or more."""
    rng, (batch, steps, tags) = np.random.default_rng(seed), shape
    lengths = np.append(steps, rng.integers(steps // 2, steps + 1, batch - 1))
    emissions = 2 * rng.standard_normal(shape, np.float32)
    return emissions, rng.integers(tags, size=(batch, steps)), np.arange(steps) < lengths[:, None]


def side(is_ours, work, tags, threads):
    import torch
    import torchcrf

    torch.set_num_threads(threads)
    layer = sp.nn.CRF(tags) if is_ours else torchcrf.CRF(tags, batch_first=True)
    torch.manual_seed(0)
    layer.load_state_dict({name: torch.randn(each.shape) for name, each in sorted(layer.state_dict().items())})

    def train(batch):
        emissions, gold, mask = map(torch.from_numpy, batch)
        layer.zero_grad()
        loss = -layer(emissions.requires_grad_(), gold, mask).sum()
        loss.backward()
        return loss.detach(), emissions.grad, *(each.grad for _, each in sorted(layer.named_parameters()))

    @torch.no_grad()
    def decode(batch):
        return layer.decode(torch.from_numpy(batch[0]), torch.from_numpy(batch[2]))

    # Enough work for the kernels to be loaded, so that the setup holds the time that this takes.
    call = decode if work == "decode" else train
    for _ in range(10):
        call(batch_of((16, 16, tags), 0))
    if work == "decode":
        return decode, lambda paths: paths[paths >= 0].numpy() if is_ours else np.concatenate(paths)
    return train, lambda parts: [part.numpy().copy() for part in parts]


def agree(work, ours, peer):
    """The peer adds in float32, so it may break a near tie the other way."""
    if work == "decode":
        return (ours == peer).mean() > 0.999
    return all(np.abs(one - other).max() <= 2e-3 * np.abs(other).max() for one, other in zip(ours, peer, strict=True))


def crf(shapes=SHAPES, repeats=200):
    columns = ["Batch x steps x tags", "Work", "pytorch-crf ms", "sumprod ms", "Setup s", "Peak MB", "Speed-up"]
    print_head("CRF layer (setup and peak: pytorch-crf / sumprod)", columns)
    ratios = []
    for shape in shapes:
        batches = [batch_of(shape, seed) for seed in range(4)]
        inputs = [batches[number % 4] for number in range(repeats)]
        for work in ("loss and gradient", "decode"):

            def best(is_ours, work=work, shape=shape, inputs=inputs):
                """Each side has the better of one and two of PyTorch's threads."""
                runs = [
                    timed(functools.partial(side, is_ours, work, shape[2], n), inputs[:8], inputs, 0.5) for n in (1, 2)
                ]
                return min(runs, key=lambda run: np.inf if isinstance(run, Failed) else np.mean(run.seconds))

            peer, ours = best(False), best(True)
            row = [" x ".join(map(str, shape)), work, milliseconds(peer), milliseconds(ours)]
            if not isinstance(peer, Failed) and not isinstance(ours, Failed):
                row.append(f"{figure(peer.setup)} / {figure(ours.setup)}")
                row.append(f"{figure(peer.peak_bytes / 1e6)} / {figure(ours.peak_bytes / 1e6)}")
                same = all(agree(work, *pair) for pair in zip(ours.answers, peer.answers, strict=False))
                ratios += [speedup(ours, peer)] * same
                row.append(f"{figure(ratios[-1])}x" if same else "the answers differ")
            print_row(row)
    print(f"\n{summary(ratios)}")


def gradient_of(gradient, iterations, size):
    """The gradient of a loss on a grid's marginals in its couplings, the seconds, and the memory that they added."""
    import torch

    torch.manual_seed(0)
    graph = sp.FactorGraph()
    pairs = graph.add_factors(sp.grid_edges(graph.add_variables("x", (size, size), 2)), table=np.ones((2, 2)))
    unary, couplings = torch.randn(4, size * size, 2), (0.5 * torch.randn(len(pairs), 2, 2)).requires_grad_()
    layer = sp.nn.Inference(graph, "bp", gradient=gradient, max_iterations=iterations, tolerance=0)
    before, start = peak_bytes(), time.perf_counter()
    layer.marginals(unary, {pairs: couplings}).square().sum().backward()
    return couplings.grad.numpy(), time.perf_counter() - start, peak_bytes() - before


def fixed_point(size=64, rounds=(10, 40, 160)):
    columns = ["Iterations", "Unrolled MB", "Fixed point MB", "Unrolled s", "Fixed point s", "Gradients differ by"]
    print_head(f"The gradient of BP's marginals on four {size}x{size} grids", columns)
    for iterations in rounds:
        runs = [
            isolated(functools.partial(gradient_of, each, iterations, size), 60) for each in ("unrolled", "fixed-point")
        ]
        if failures := [run.reason for run in runs if isinstance(run, Failed)]:
            print_row([iterations, *failures])
            continue
        (unrolled, implicit), seconds, memory = zip(*runs, strict=True)
        gap = np.abs(unrolled - implicit).max() / np.abs(unrolled).max()
        print_row([iterations, *(figure(each / 1e6) for each in memory), *map(figure, seconds), f"{gap:.0e}"])
