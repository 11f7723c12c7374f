"""A binary linear code, given by its sparse parity checks."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sumprod.algebra.arrays import Ints, frozen
from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.apps.ldpc.construction import regular_matrix
from sumprod.apps.ldpc.encoding import Encoder, encoded, encoder_of
from sumprod.apps.ldpc.inputs import binary_matrix, bits_of, ratios_of
from sumprod.apps.ldpc.rates import ErrorRates
from sumprod.apps.ldpc.results import Decoding
from sumprod.apps.ldpc.simulation import Experiment, measure
from sumprod.apps.ldpc.slices import Bits, sliced, syndromes_of, unsliced
from sumprod.errors import EvidenceError, QueryError
from sumprod.factors.logic import Parity
from sumprod.formats import alist
from sumprod.formats.storage import PathLike, as_path, load, save
from sumprod.loopy.parity import ParityDecoder
from sumprod.model import options
from sumprod.model.graphs import FactorGraph
from sumprod.model.results import Report
from sumprod.runtime.executors import workers_of

_MOST_DECODERS = 16


class LDPC:
    """A low-density parity-check code: the words x for which H @ x is even. It cannot be changed.

    Every method takes one frame, or many with axes over frames in front. A log-likelihood ratio is
    ln P(received | 0) / P(received | 1): zero for an erased bit, and infinite for a known one.

    Parameters
    ----------
    matrix
        H, dense or SciPy sparse, with a row for each check. Rows may be dependent.

    Examples
    --------
    >>> import sumprod as sp
    >>> code = sp.LDPC([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
    >>> code.encode([1, 0, 1, 1]).tolist()
    [1, 0, 1, 1, 0, 1, 0]
    >>> code.message(code.decode([-2.1, 1.8, 0.4, -2.5, 1.7, -1.9, 2.2]).bits).tolist()
    [1, 0, 1, 1]
    """

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix if isinstance(matrix, alist.BinaryMatrix) else binary_matrix(matrix)
        self._decoders: dict[tuple[Any, ...], ParityDecoder] = {}

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read an alist file, which may be gzipped."""
        return cls(alist.parse(load(as_path(path))))

    def write(self, path: PathLike) -> None:
        """Write an alist file, gzipped if the name ends in `.gz`."""
        save(as_path(path), alist.render(self._matrix))

    @classmethod
    def regular(cls, length: int, column_weight: int = 3, row_weight: int = 6, *, seed: Any = 0) -> Self:
        """A random code with each bit in `column_weight` checks, and `row_weight` bits in each check.

        A search removes the cycles of four, in which two checks share two bits. A short or dense code may keep some.

        Examples
        --------
        >>> LDPC.regular(1200, 3, 6, seed=1)
        <LDPC: 1,200 bits, 600 checks, 3,600 edges>
        """
        return cls(regular_matrix(length, column_weight, row_weight, seed))

    @property
    def length(self) -> int:
        """The bits of a codeword."""
        return self._matrix.columns

    @property
    def checks(self) -> int:
        """The rows of H."""
        return len(self._matrix.starts) - 1

    @property
    def dimension(self) -> int:
        """The bits of a message: the length less the rank of H."""
        return len(self._encoder.message_bits)

    @property
    def rate(self) -> float:
        return self.dimension / self.length

    @property
    def message_bits(self) -> Ints:
        """Where a codeword holds its message: the earliest bits that determine the rest."""
        return frozen(self._encoder.message_bits.view())

    @property
    def matrix(self) -> Any:
        """A copy of H, as a SciPy CSR array."""
        from scipy import sparse

        starts, members, length = self._matrix
        return sparse.csr_array((np.ones(len(members), int), members, starts), (self.checks, length), copy=True)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return encoder_of(self._matrix)

    def encode(self, messages: ArrayLike) -> Bits:
        """The codeword of each message of `dimension` bits."""
        bits, leading = bits_of(messages, self.dimension, "message")
        return unsliced(encoded(self._encoder, sliced(bits)), len(bits)).reshape(*leading, self.length)

    def message(self, words: ArrayLike) -> Bits:
        """The message that each codeword carries."""
        bits, leading = bits_of(words, self.length, "word")
        return bits.take(self._encoder.message_bits, axis=1).reshape(*leading, self.dimension)

    def syndrome(self, words: ArrayLike) -> Bits:
        """H @ word modulo 2, which is all zeros for a codeword."""
        bits, leading = bits_of(words, self.length, "word")
        return syndromes_of(self._matrix, bits).reshape(*leading, self.checks)

    def decode(
        self,
        llr: ArrayLike,
        *,
        rule: str = "min-sum",
        schedule: str = "layered",
        max_iterations: int = 50,
        scale: float | None = None,
        offset: float = 0.0,
        precision: str = "float32",
        posteriors: bool = False,
    ) -> Decoding:
        """Decode log-likelihood ratios. Each frame stops once its checks hold, and `success` tells which did.

        Parameters
        ----------
        rule
            "min-sum" or "sum-product".
        schedule
            "layered" takes the checks in turn, each with the latest beliefs. "flooding" updates all at once.
        scale, offset
            For min-sum: each message is scaled, and then moved towards zero. With neither, it has a default scale.
        precision
            "float32" or "float64".
        posteriors
            Whether to return the posterior ratios too, as `llr`. On a code without cycles, sum-product then goes on
            after the checks hold, until they are exact or `max_iterations` is reached.
        """
        ratios = ratios_of(llr, self._matrix.columns)
        rows, decoder = ratios.reshape(-1, ratios.shape[-1]), self._decoder(rule, schedule, scale, offset, precision)
        decoded = decoder.decode(rows, max_iterations=max_iterations, posteriors=posteriors)
        return Decoding(decoded, ratios.shape[:-1], (schedule, rule))

    def decode_syndromes(
        self,
        syndromes: ArrayLike,
        llr: ArrayLike | None = None,
        *,
        error_rate: ArrayLike | None = None,
        rule: str = "min-sum",
        schedule: str = "layered",
        max_iterations: int = 50,
        scale: float | None = None,
        offset: float = 0.0,
        precision: str = "float32",
        posteriors: bool = False,
    ) -> Decoding:
        """Find a likely pattern of errors with each syndrome. The options are those of `decode`.

        Parameters
        ----------
        llr, error_rate
            The prior, as just one of these: a number, or one for each bit. `llr` may also have a row for each frame.

        Examples
        --------
        >>> LDPC([[1, 1, 0], [0, 1, 1]]).decode_syndromes([1, 0], error_rate=0.1).bits.tolist()
        [1, 0, 0]
        """
        bits, leading = bits_of(syndromes, self.checks, "syndrome")
        if (llr is None) == (error_rate is None):
            raise QueryError("Give the prior of the errors as just one of llr and error_rate=.")
        prior: Any = _ratio_of(error_rate) if llr is None else llr
        prior = ratios_of(np.full(self.length, prior) if np.isscalar(prior) else prior, self.length, is_prior=True)
        if prior.shape[:-1] not in ((), (1,), leading):
            raise EvidenceError(f"The prior has shape {prior.shape}, but the syndromes' frames have {leading}.")
        rows, decoder = prior.reshape(-1, self.length), self._decoder(rule, schedule, scale, offset, precision)
        decoded = decoder.decode(rows, bits, max_iterations=max_iterations, posteriors=posteriors)
        return Decoding(decoded, leading, (schedule, rule))

    def simulate(
        self,
        levels: ArrayLike,
        channel: str = "awgn",
        *,
        frame_errors: int = 100,
        max_frames: int = 1_000_000,
        zero_word: bool = False,
        seed: Any = 0,
        rule: str = "min-sum",
        schedule: str = "layered",
        max_iterations: int = 50,
        scale: float | None = None,
        offset: float = 0.0,
        precision: str = "float32",
        executor: Any = None,
    ) -> ErrorRates:
        """Measure the error rates of random messages at each level of noise. The other options are those of `decode`.

        Parameters
        ----------
        levels, channel
            For "awgn", Eb/N0 in decibels, with BPSK. For "bsc" and "erasure", the probability that a bit is hit.
        frame_errors, max_frames
            Each level stops at whichever comes first.
        zero_word
            Send only zeros, in place of random codewords.
        seed
            One seed gives the same counts at a level, whatever the other levels and the number of threads or workers.
        executor
            A `concurrent.futures` executor or a Dask client, whose workers simulate the frames.

        Examples
        --------
        >>> rates = LDPC([[1, 1]]).simulate(0.5, "erasure", frame_errors=1000)
        >>> low, high = rates[0].fer_interval()
        >>> low < 0.25 < high
        True
        """
        family = CHANNELS[options.choice("channel", channel, tuple(CHANNELS))]
        allowed = f"from {family.least} to {family.most}, the {family.label}"
        given = np.array(levels, object).ravel().tolist() or [levels]
        checked = [options.number("A level", level, family.least, family.most, allowed) + 0.0 for level in given]
        limits = options.count("frame_errors", frame_errors, 1), options.count("max_frames", max_frames, 1)
        decoder = self._decoder(rule, schedule, scale, offset, precision)
        entropy = options.generator(seed).integers(2**63)
        if not self.dimension:
            raise QueryError("The checks fix every bit, so there is no message to send. Is the matrix transposed?")
        first = Experiment(self._encoder, decoder, max_iterations, channel, checked[0], zero_word, int(entropy))
        points = measure([first._replace(level=level) for level in checked], *limits, workers_of(executor))
        reached = frozen(np.array([point.frame_errors == frame_errors for point in points]))
        iterations = frozen(np.array([point.iterations / point.frames for point in points]))
        report = Report("simulation", False, reached, iterations, solver=f"{schedule} {rule}")
        return ErrorRates(channel, self.rate, points, report)

    def to_factor_graph(self, llr: ArrayLike | None = None) -> FactorGraph:
        """The variables "bit", the factors "checks" and, for one frame's ratios, the factors "channel".

        Examples
        --------
        >>> import sumprod as sp
        >>> graph = sp.LDPC([[1, 1]]).to_factor_graph(np.log([3, 3]))
        >>> round(sp.infer(graph).marginals()["bit[0]"]["0"], 6)
        0.9
        """
        graph, (starts, members, length) = FactorGraph(), self._matrix
        bits = graph.add_variables("bit", length, 2)
        if len(members):
            graph.add_factors(
                [scope for scope in np.split(members, starts[1:-1]) if len(scope)], Parity(), name="checks"
            )
        if llr is not None:
            ratios = ratios_of(llr, length).astype(float)
            if ratios.ndim > 1:
                raise EvidenceError(
                    f"A factor graph takes the ratios of one frame, not an array of shape {ratios.shape}."
                )
            for bit in np.flatnonzero(np.isnan(ratios))[:1]:
                raise EvidenceError(f"The ratio of bit {bit} is NaN. An erased bit has the ratio 0.")
            logs = -np.logaddexp(0, np.stack([-ratios, ratios], axis=1))
            graph.add_factors(bits.reshape(-1, 1), log_table=logs, name="channel")
        return graph

    def _decoder(self, rule: str, schedule: str, scale: float | None, offset: float, precision: str) -> ParityDecoder:
        key = rule, schedule, scale, offset, precision
        try:
            return self._decoders[key]
        except (KeyError, TypeError):
            decoder = ParityDecoder(
                *self._matrix, rule=rule, schedule=schedule, scale=scale, offset=offset, precision=precision
            )
        if len(self._decoders) >= _MOST_DECODERS:
            self._decoders.clear()
        self._decoders[key] = decoder
        return decoder

    def __repr__(self) -> str:
        return f"<LDPC: {self.length:,} bits, {self.checks:,} checks, {len(self._matrix.members):,} edges>"


def _ratio_of(error_rate: Any) -> Any:
    if type(error_rate) is float and 0 < error_rate < 1:
        return math.log((1 - error_rate) / error_rate)
    rates = np.asarray(error_rate)
    if rates.dtype.kind not in "uif" or not ((rates >= 0) & (rates <= 1)).all():
        raise EvidenceError("error_rate must be a probability from 0 to 1, or one for each bit.")
    with np.errstate(divide="ignore"):
        return np.log(1.0 - rates) - np.log(rates.astype(float))
