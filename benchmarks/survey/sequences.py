"""Hidden Markov models and conditional random fields."""

import numpy as np
import pandas as pd

import sumprod as sp
from benchmarks.survey.inputs import distributions, seeded, sentences, vector_hmm
from benchmarks.survey.rows import Area

row = Area()


def twin(hmm, **options):
    from hmmlearn.hmm import GaussianHMM

    peer = GaussianHMM(5, implementation="scaling", init_params="", covars_prior=0, **options)
    peer.startprob_, peer.transmat_, peer.n_features = hmm.initial.copy(), hmm.transition.copy(), 3
    peer.means_, peer.covars_ = hmm.emissions.mean.copy(), np.ones((5, 3))
    return peer


@row("HMM smoothing, ragged sequences of vectors", 1_000, "hmmlearn", tiny=2)
def _(size, random):
    hmm, lengths = vector_hmm(), random.integers(1, 60, size)
    sequences = [random.normal(size=(length, 3)) for length in lengths]
    yield lambda: hmm.smooth(sequences).probabilities, np.concatenate
    peer = twin(hmm)
    yield lambda: peer.predict_proba(np.concatenate(sequences), lengths)


@row("HMM Viterbi, steps of named symbols", 50_000, "hmmlearn, with a dict for the names")
def _(size, random):
    table, moves = distributions(random, 2, 4), np.array([[0.6, 0.4], [0.3, 0.7]])
    hmm = sp.HMM([0.5, 0.5], moves, sp.emissions.Categorical(table, symbols=[*"ACGT"]), states=["in", "out"])
    symbols, codes = random.choice([*"ACGT"], size).tolist(), dict(zip("ACGT", range(4), strict=True))
    # Best paths may tie, so their scores are compared.
    yield lambda: (found := hmm.viterbi(symbols), found.states), lambda both: both[0].log_score
    from hmmlearn.hmm import CategoricalHMM

    peer, names = CategoricalHMM(2), np.array(["in", "out"], object)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = np.full(2, 0.5), moves, table

    def theirs():
        score, path = peer.decode(np.array([codes[symbol] for symbol in symbols])[:, None])
        return score, names[path].tolist()

    yield theirs, lambda both: both[0]


@row("HMM smoothing, steps of a left-to-right model", 20_000, "hmmlearn")
def _(size, random):
    moves = 0.99 * np.eye(16) + 0.01 * np.eye(16, k=1)
    moves[-1, -1] = 1
    hmm = sp.HMM(np.eye(16)[0], moves, sp.emissions.Poisson(np.arange(1, 17)))
    counts = hmm.sample(size, seed=0).readings
    yield lambda: hmm.smooth(counts).probabilities
    from hmmlearn.hmm import PoissonHMM

    peer = PoissonHMM(16)
    peer.startprob_, peer.transmat_, peer.lambdas_ = np.eye(16)[0], moves, np.arange(1.0, 17)[:, None]
    yield lambda: peer.predict_proba(counts.reshape(-1, 1))


@row("HMM, readings one at a time", 300, "NumPy")
def _(size, random):
    hmm, readings = vector_hmm(), random.normal(size=(size, 3))

    def ours():
        now = hmm.start()
        for reading in readings:
            now = now.update(reading).predict()
        return now.expected(), now.probabilities, hmm.log_transition(0)

    yield ours, lambda both: both[1]
    means, moves = hmm.emissions.mean, hmm.transition

    def theirs():
        now = hmm.initial
        for reading in readings:
            logs = -0.5 * ((reading - means) ** 2).sum(axis=1)
            now = now * np.exp(logs - logs.max())
            now = now / now.sum() @ moves
        return now

    yield theirs


@row("HMM `log_likelihood`, a loop over sequences of 20 steps", 100, "hmmlearn", tiny=1)
def _(size, random):
    hmm, sequences = vector_hmm(), random.normal(size=(size, 20, 3))
    yield lambda: [hmm.log_likelihood(each) for each in sequences]
    peer = twin(hmm)
    yield lambda: [peer.score(each) for each in sequences]


@row("HMM `fit`, 5 rounds, rows of a data frame", 10_000, "hmmlearn", tiny=100, tolerance=1e-4)
def _(size, random):
    hmm, frame = vector_hmm(), pd.DataFrame(random.normal(size=(size, 3)), columns=[*"xyz"])
    yield lambda: sp.learn.fit(hmm, frame, max_iterations=5, tolerance=0).emissions.mean
    yield lambda: twin(hmm, n_iter=5, tol=-np.inf).fit(frame.to_numpy()).means_


def asking(title, usual, question, **options):
    def make(steps):
        return vector_hmm(), seeded().normal(size=(steps, 3))

    row.on(make, f"HMM {title}, steps", usual, lambda on: question(*on), **options)


asking("`filter` and `to_frame`", 50_000, lambda hmm, y: hmm.filter(y).to_frame())
asking("`smooth` with pairs, printed", 30_000, lambda hmm, y: repr(hmm.smooth(y, pairs=True)), job="hmm")
asking("`sample`", 50_000, lambda hmm, y: hmm.sample(len(y), seed=0))
asking("`sample_posterior` of 10 paths", 20_000, lambda hmm, y: hmm.sample_posterior(y, 10, seed=0))
asking("`forecast`", 5_000, lambda hmm, y: hmm.forecast(y[:5], len(y)).mean)
asking("`to_factor_graph`", 50_000, lambda hmm, y: hmm.to_factor_graph(y))


def emitting(title, make, readings):
    @row(f"HMM with {title}, steps", 10_000, tiny=20)
    def _(size, random):
        hmm, y = sp.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], make()), readings(size, random)
        yield lambda: sp.learn.fit(hmm, y, max_iterations=3, tolerance=0)


def vectors(size, random):
    return random.normal(size=(size, 2))


def holed(size, random):
    return np.where(random.random((size, 2)) < 0.1, np.nan, vectors(size, random))


def covariances():
    return sp.emissions.Gaussian([[0, 0], [1, 1]], cov=np.tile(np.eye(2), (2, 1, 1)))


emitting("whole covariances and blanks, 3 rounds of `fit`", covariances, holed)
emitting("`LogLikelihoods`, 3 rounds of `fit`", sp.emissions.LogLikelihoods, vectors)
emitting("`Custom` emissions, 3 rounds of `fit`", lambda: sp.emissions.Custom(lambda y: -(y**2), width=2), vectors)


def from_nothing(kind, readings):
    @row(f"HMM `fit` of `{kind.__name__}` from nothing, 3 rounds, and its other uses, steps", 10_000, tiny=20)
    def _(size, random):
        y, weights = readings(size, random), distributions(random, size, 2)

        def ours():
            start = sp.HMM(states=2, emissions=kind())
            hmm = sp.learn.fit(start, y, max_iterations=3, tolerance=0, restarts=1, pseudocount=1)
            return hmm.emissions.refit(y, weights).log_likelihoods(y), hmm.forecast(y, 2), hmm.sample(size, seed=0)

        yield ours


from_nothing(sp.emissions.Categorical, lambda size, random: random.integers(6, size=size))
from_nothing(sp.emissions.Poisson, lambda size, random: random.poisson(4, size))
from_nothing(sp.emissions.Gaussian, vectors)


@row("HMM smoothing of 200 steps, states", 50, "hmmlearn", needs=100, tiny=3)
def _(size, random):
    start, moves, table = (distributions(random, *shape) for shape in [(size,), (size, size), (size, 8)])
    hmm, y = sp.HMM(start, moves, sp.emissions.Categorical(table)), random.integers(8, size=200)
    yield lambda: hmm.smooth(y).probabilities
    from hmmlearn.hmm import CategoricalHMM

    peer = CategoricalHMM(size, implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = start, moves, table
    yield lambda: peer.predict_proba(y[:, None])


def trained(size):
    return sp.learn.fit(sp.CRF(), *sentences(size), max_iterations=5, tolerance=0)


def crfsuite(size):
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(params={"max_iterations": 5}, verbose=False), pycrfsuite.Tagger()
    for tokens, tags in zip(*sentences(size), strict=True):
        trainer.append(tokens, tags)
    trainer.train("model.crfsuite")
    tagger.open("model.crfsuite")
    return tagger


def tagging(title, call):
    # The tag follows from one feature, so both sides learn it and give the same tags.
    @row(f"CRF `tag`, {title}", 500, "python-crfsuite", tiny=10)
    def _(size, random):
        crf, tokens = trained(size), sentences(size)[0]
        yield lambda: call(crf, tokens)
        tagger = crfsuite(size)
        yield lambda: [tagger.tag(each) for each in tokens]


tagging("sentences in one call", lambda crf, tokens: crf.tag(tokens))
tagging("a loop over sentences", lambda crf, tokens: [crf.tag(each) for each in tokens])
row.on(int, "CRF `fit`, 5 rounds, sentences", 300, trained, job="crf", tiny=3)


def scoring(title, question):
    row.on(lambda n: (trained(n), *sentences(n)), f"CRF {title}, sentences", 300, lambda on: question(*on), tiny=3)


scoring("`marginals` and `to_frame`", lambda crf, x, _: crf.marginals(x).to_frame())
scoring("`viterbi` with probabilities", lambda crf, x, _: crf.viterbi(x).probability)
scoring("`log_likelihood` and `probability`", lambda crf, x, y: (crf.log_likelihood(x, y), crf.probability(x, y)))
scoring("`sample_posterior`", lambda crf, x, _: crf.sample_posterior(x, 5, seed=0))
scoring("`to_factor_graph` of all as one", lambda crf, x, _: crf.to_factor_graph([t for each in x for t in each]))
