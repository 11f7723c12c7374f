"""Segment noisy pictures of overlapping discs with a small CNN, with and without a grid CRF on top.

python examples/torch/segmentation.py
"""

import argparse

import torch
from torch import nn

import sumprod as sp

COLOURS = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])


def pictures(count, size, noise):
    """Images of shape (count, 3, size, size), and the label of each pixel."""
    labels, places = torch.zeros(count, size, size, dtype=torch.int64), torch.arange(size)
    for _ in range(5):
        row, column, radius = torch.rand(3, count, 1, 1) * size
        inside = (places[:, None] - row) ** 2 + (places - column) ** 2 < (size / 8 + radius / 4) ** 2
        labels = torch.where(inside, torch.randint(1, len(COLOURS), (count, 1, 1)), labels)
    return COLOURS[labels].movedim(3, 1) + noise * torch.randn(count, 3, size, size), labels


class Segmenter(nn.Module):
    def __init__(self, with_crf, method):
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, len(COLOURS), 1),
        )
        self.crf = sp.nn.GridCRF(len(COLOURS), method=method) if with_crf else None

    def forward(self, images):
        scores = self.network(images)
        return scores.log_softmax(1) if self.crf is None else self.crf(scores, guide=images)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--noise", type=float, default=1.5)
    parser.add_argument("--method", choices=["mean-field", "bp"], default="mean-field")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    results = {}
    for name, with_crf in (("CNN", False), ("CNN and CRF", True)):
        torch.manual_seed(options.seed)
        test_images, test_labels = pictures(100, options.size, options.noise)
        segmenter = Segmenter(with_crf, options.method)
        optimiser = torch.optim.Adam(segmenter.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, options.steps)
        for _ in range(options.steps):
            images, labels = pictures(8, options.size, options.noise)
            optimiser.zero_grad()
            nn.functional.nll_loss(segmenter(images), labels).backward()
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            results[name] = (segmenter(test_images).argmax(1) == test_labels).float().mean().item()
        print(f"{name:11}  {results[name]:.2%} of new pixels right")
    return results


if __name__ == "__main__":
    main()
