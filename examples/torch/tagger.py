"""Tag parts of speech with a BiLSTM, with and without a CRF on top.

    python examples/torch/tagger.py FOLDER

FOLDER holds dev.tsv.gz, to train on, and test.tsv.gz: a word and its tag on each line, and a blank line after each
sentence, as cut from the Universal Dependencies English Web Treebank.
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import sumprod as sp

UNKNOWN, PADDING = 0, -1


def read(path, most):
    blocks = gzip.decompress(path.read_bytes()).decode().strip().split("\n\n")[:most]
    return [[line.split("\t") for line in block.split("\n")] for block in blocks]


def features(word):
    lower = word.lower()
    shape = word.istitle(), word.isupper(), word.isdigit(), word.isalpha()
    return [("word", lower), ("end", lower[-3:]), ("tail", lower[-2:]), ("head", lower[:2]), ("shape", shape)]


def batches(sentences, vocabulary, tag_numbers, size=32):
    """Padded features and tags, with sentences of like length together. An unseen tag matches no prediction."""
    sentences = sorted(sentences, key=len)
    for first in range(0, len(sentences), size):
        words, tags = [], []
        for sentence in sentences[first : first + size]:
            words.append(
                torch.tensor([[vocabulary.get(key, UNKNOWN) for key in features(word)] for word, _ in sentence])
            )
            tags.append(torch.tensor([tag_numbers.get(tag, len(tag_numbers)) for _, tag in sentence]))
        yield pad_sequence(words, batch_first=True), pad_sequence(tags, batch_first=True, padding_value=PADDING)


class Tagger(nn.Module):
    def __init__(self, vocabulary, tags, width, with_crf):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.dropout = nn.Dropout(0.4)
        self.lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * width, tags)
        self.crf = sp.nn.CRF(tags) if with_crf else None

    def emissions(self, words, mask):
        if self.training:
            # Hiding features teaches the network what to do with words that it has never seen.
            words = words.masked_fill(torch.rand(words.shape) < 0.2, UNKNOWN)
        inputs = self.dropout(self.embedding(words).sum(2))
        packed = pack_padded_sequence(inputs, mask.sum(1), batch_first=True, enforce_sorted=False)
        return self.output(self.dropout(pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]))

    def loss(self, words, tags):
        mask = tags != PADDING
        emissions = self.emissions(words, mask)
        if self.crf is None:
            return nn.functional.cross_entropy(emissions[mask], tags[mask], reduction="sum") / len(tags)
        return -self.crf(emissions, tags, mask).mean()

    def predict(self, words, mask):
        emissions = self.emissions(words, mask)
        return emissions.argmax(2) if self.crf is None else self.crf.decode(emissions, mask)


def train(tagger, data, epochs):
    optimiser = torch.optim.Adam(tagger.parameters(), lr=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * len(data))
    for _ in range(epochs):
        for number in torch.randperm(len(data)):
            optimiser.zero_grad()
            tagger.loss(*data[number]).backward()
            nn.utils.clip_grad_norm_(tagger.parameters(), 5)
            optimiser.step()
            schedule.step()


@torch.no_grad()
def accuracy(tagger, data):
    """The shares of words, and of whole sentences, that are tagged rightly."""
    tagger.eval()
    words_right, sentences_right = [], []
    for words, tags in data:
        mask = tags != PADDING
        right = tagger.predict(words, mask) == tags
        words_right.append(right[mask])
        sentences_right.append((right | ~mask).all(1))
    return [torch.cat(each).float().mean().item() for each in (words_right, sentences_right)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--sentences", type=int, help="use only this many from each file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    known, unseen = (read(options.folder / name, options.sentences) for name in ("dev.tsv.gz", "test.tsv.gz"))
    keys = dict.fromkeys(key for sentence in known for word, _ in sentence for key in features(word))
    vocabulary = {key: number for number, key in enumerate(keys, UNKNOWN + 1)}
    tags = {tag: number for number, tag in enumerate(sorted({tag for sentence in known for _, tag in sentence}))}
    training, test = (list(batches(each, vocabulary, tags)) for each in (known, unseen))
    results = {}
    for name, with_crf in (("BiLSTM", False), ("BiLSTM-CRF", True)):
        torch.manual_seed(options.seed)
        tagger = Tagger(len(vocabulary) + 1, len(tags), options.width, with_crf)
        train(tagger, training, options.epochs)
        words, sentences = results[name] = accuracy(tagger, test)
        print(f"{name:10}  {words:.2%} of words and {sentences:.2%} of sentences right")
    return results


if __name__ == "__main__":
    main()
