"""CRF training on the English Web Treebank beside python-crfsuite, from the same lists of features."""

import functools
import gzip
import tempfile
import time

import sumprod as sp
from benchmarks.harness import Failed, data_folder, figure, isolated, peak_bytes, print_head, print_row

L2 = 0.1


def attributes(words, place):
    word = words[place]
    lower = word.lower()
    before = words[place - 1].lower() if place else "<s>"
    after = words[place + 1].lower() if place + 1 < len(words) else "</s>"
    flags = [name for name in ("istitle", "isupper", "isdigit") if getattr(word, name)()]
    return ["bias", f"w={lower}", f"s2={lower[-2:]}", f"s3={lower[-3:]}", f"p={before}", f"n={after}", *flags]


def sentences(path, most=None):
    """The features and the tags of each sentence."""
    blocks = gzip.decompress(path.read_bytes()).decode().strip().split("\n\n")[:most]
    rows = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    words, tags = ([[row[column] for row in block] for block in rows] for column in (0, 1))
    return [[attributes(each, place) for place in range(len(each))] for each in words], tags


def ours(features, tags, weights):
    crf = sp.learn.fit(sp.CRF(), features, tags, l2=L2, weights=weights)
    return -crf.fit_report.history[-1], crf.fit_report.iterations, crf.tag


def crfsuite(features, tags, weights):
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for sentence, own in zip(features, tags, strict=True):
        trainer.append(sentence, own)
    trainer.set_params({"c1": 0, "c2": L2, "max_iterations": 300})
    trainer.set_params({"feature.possible_transitions": True, "feature.possible_states": weights == "all"})
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(f"{folder}/model")
        tagger.open(f"{folder}/model")
    last = trainer.logparser.last_iteration
    return last["loss"], last["num"], lambda batch: [tagger.tag(sentence) for sentence in batch]


def measure(side, train, test, weights, repeats):
    """The first run, which loads or compiles the kernels, and then the best of the others."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        loss, iterations, tag = side(*train, weights)
        seconds.append(time.perf_counter() - start)
    tag(test[0])
    start = time.perf_counter()
    found = tag(test[0])
    tagging = time.perf_counter() - start
    right = [a == b for pair in zip(found, test[1], strict=True) for a, b in zip(*pair, strict=True)]
    return seconds[0], min(seconds[1:]), tagging, loss, iterations, sum(right) / len(right), peak_bytes()


def training(most=None, repeats=2):
    """Each side runs to its own default stopping rule. The losses must agree to 0.1%."""
    folder = data_folder() / "tables" / "ewt"
    train, test = sentences(folder / "dev.tsv.gz", most), sentences(folder / "test.tsv.gz", most)
    columns = ["Weights", "Side", "First s", "Training s", "Tagging ms", "Loss", "Iterations", "Right", "Peak MB"]
    print_head("CRF training", [*columns, "Speed-up"])
    for weights in ("all", "seen"):
        peer, own = (
            isolated(functools.partial(measure, side, train, test, weights, repeats), 80) for side in (crfsuite, ours)
        )
        for name, found in (("python-crfsuite", peer), ("sumprod", own)):
            if isinstance(found, Failed):
                print_row([weights, name, found.reason])
                continue
            first, best, tagging, loss, iterations, right, peak = found
            ratio = ""
            if found is own and not isinstance(peer, Failed):
                ratio = f"{figure(peer[1] / best)}x" if abs(loss / peer[3] - 1) < 1e-3 else "the losses differ"
            times = [figure(first), figure(best), figure(1e3 * tagging)]
            print_row([weights, name, *times, f"{loss:.2f}", iterations, f"{right:.2%}", figure(peak / 1e6), ratio])
