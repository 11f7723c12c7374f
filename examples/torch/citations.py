"""Classify the papers of a citation graph from their words and a few labels, with a stack of message layers.

python examples/torch/citations.py FOLDER [--seeds 3] [--epochs 100]

FOLDER holds Cora, or a graph in the same form. `nodes.csv.gz` has the columns node, label, split (train, val or test)
and words (their numbers, separated by spaces). `edges.csv.gz` has the columns a and b, with each edge once.
"""

import argparse
import csv
import gzip
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

import sumprod as sp


class Papers(NamedTuple):
    words: torch.Tensor  # The words of all papers, end to end.
    starts: torch.Tensor  # Where each paper's words begin.
    weights: torch.Tensor  # For each word, one over its paper's count.
    edge_index: torch.Tensor
    labels: torch.Tensor
    splits: dict[str, torch.Tensor]


def read_rows(path):
    with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read(folder):
    nodes = sorted(read_rows(folder / "nodes.csv.gz"), key=lambda row: int(row["node"]))
    edges = torch.tensor([[int(row["a"]), int(row["b"])] for row in read_rows(folder / "edges.csv.gz")]).T
    words = [[int(word) for word in row["words"].split()] for row in nodes]
    counts = torch.tensor([len(own) for own in words])
    return Papers(
        torch.tensor([word for own in words for word in own]),
        counts.cumsum(0) - counts,
        (1 / counts).repeat_interleave(counts),
        torch.cat([edges, edges.flip(0)], dim=1),
        torch.tensor([int(row["label"]) for row in nodes]),
        {name: torch.tensor([row["split"] == name for row in nodes]) for name in ("train", "val", "test")},
    )


class Classifier(nn.Module):
    def __init__(self, papers, options):
        super().__init__()
        # A paper has few of the words, so a bag of embeddings does the work of a linear layer far sooner.
        self.words = nn.EmbeddingBag(int(papers.words.max()) + 1, options.channels, mode="sum")
        nn.init.normal_(self.words.weight, std=0.01)
        self.stack = sp.nn.MessageStack(
            options.channels, options.depth, aggregation=options.aggregation, dropout=options.dropout
        )
        # So few labels cannot teach a layer from scratch. Each starts by passing on what the neighbours hold,
        # and learns slowly.
        for name, weight in self.stack.layers.named_parameters():
            passes_on = name.endswith(("sender.weight", "mix.weight", "output.weight"))
            (nn.init.eye_ if passes_on else nn.init.zeros_)(weight)
        self.dropout = nn.Dropout(options.dropout)
        self.classes = nn.Linear(options.channels, int(papers.labels.max()) + 1)

    def forward(self, papers):
        x = self.words(papers.words, papers.starts, self.dropout(papers.weights))
        return self.classes(self.dropout(self.stack(self.dropout(x), papers.edge_index)))


def train(papers, options, seed):
    """The accuracies on the validation and test papers, at the epoch when the first was best."""
    torch.manual_seed(seed)
    model, known = Classifier(papers, options), papers.splits["train"]
    outer = {"params": [*model.words.parameters(), *model.classes.parameters()], "weight_decay": options.decay}
    inner = {"params": model.stack.parameters(), "lr": options.rate / 10}
    optimiser = torch.optim.Adam([outer, inner], lr=options.rate)
    best, chosen = -1.0, None
    for epoch in range(options.epochs):
        scores = model.train()(papers)
        loss = nn.functional.cross_entropy(scores[known], papers.labels[known])
        # Linked papers mostly share a subject, so each is drawn towards its neighbours' guesses. That uses no labels.
        guesses, (senders, receivers) = scores.softmax(1), papers.edge_index
        target = torch.zeros_like(guesses).index_add(0, receivers, guesses.detach()[senders]).square()
        target = nn.functional.normalize(target, p=1)
        loss = loss + options.agreement * epoch / options.epochs * nn.functional.cross_entropy(scores, target)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if (options.epochs - 1 - epoch) % 5 == 0:
            with torch.no_grad():
                right = (model.eval()(papers).argmax(1) == papers.labels).float()
            if (accuracy := float(right[papers.splits["val"]].mean())) > best:
                best, chosen = accuracy, right
    return best, float(chosen[papers.splits["test"]].mean())


def parsed(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--channels", type=int, default=32)
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--aggregation", choices=["sum", "mean", "max", "attention"], default="mean")
    parser.add_argument("--dropout", type=float, default=0.5)
    parser.add_argument("--rate", type=float, default=0.01)
    parser.add_argument("--decay", type=float, default=0.005)
    parser.add_argument("--agreement", type=float, default=1.0, help="the weight of agreeing with neighbours")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parsed(arguments)
    papers, accuracies = read(options.folder), []
    for seed in range(options.seeds):
        validation, test = train(papers, options, seed)
        accuracies.append(test)
        print(f"seed {seed}: validation {validation:.1%}, test {test:.1%}", flush=True)
    print(f"Mean test accuracy: {statistics.fmean(accuracies):.1%}")
    return accuracies


if __name__ == "__main__":
    main()
