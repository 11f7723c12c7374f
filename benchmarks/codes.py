"""LDPC decoding beside the `ldpc` package, and error rates beside the AFF3CT team's published curves."""

import json
import os
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

import sumprod as sp
from benchmarks.harness import Failed, data_folder, figure, isolated, peak_bytes, print_head, print_row, summary
from sumprod.runtime import jit_mode

# Each code with an Eb/N0 at which both sides lose some frames.
_CODES = (("WIMAX_288_576", 2.0), ("WIMAX_1152_2304", 2.0), ("MACKAY_4000_8000", 1.7))
_MAX_ITERATIONS = 50
_PEER_SETTINGS = {
    "min-sum": [
        {"bp_method": "minimum_sum", "ms_scaling_factor": 0.825, "schedule": schedule}
        for schedule in ("parallel", "serial")
    ],
    "sum-product": [{"bp_method": "product_sum", "schedule": schedule} for schedule in ("parallel", "serial")],
}
_AFF3CT_NANOSECONDS = 0.23


class _Run(NamedTuple):
    seconds: float  # For each frame.
    wrong: np.ndarray  # For each frame that was reached.
    iterations: float  # For each frame.
    first_call: float
    peak_bytes: int


def decoding(codes: Sequence[tuple[str, float]] = _CODES, bits: int = 16_000_000, seconds: float = 2.5) -> None:
    """Both sides get the same noisy codewords. The peer's time leaves out loading each frame's channel and syndrome."""
    for rule, settings in _PEER_SETTINGS.items():
        columns = ["Code", "Eb/N0", "ldpc schedule", "ldpc Mbit/s", "Our Mbit/s", "Speed-up", "On one thread"]
        columns += ["ldpc ns an edge", "Our ns an edge, one thread", "Frames compared", "ldpc wrong", "Ours wrong"]
        columns += ["One frame: ldpc µs", "Our µs", "First call, s", "ldpc MB", "Our MB"]
        print_head(f"LDPC, {rule}: coded bits, and time for an edge in an iteration", columns)
        ratios = []
        for name, level in codes:
            code = sp.LDPC.read(data_folder() / "ldpc" / f"{name}.alist")
            words, llr = _received(code, level, bits // code.length)
            peers = [isolated(partial(_peer, code, words, llr, each, seconds), 60) for each in settings]
            ways = [(len(llr), None), (len(llr), 1), (1, None)]
            ours = [isolated(partial(_ours, code, words, llr, rule, *way, seconds / 2), 200) for way in ways]
            if failures := [each for each in (*peers, *ours) if isinstance(each, Failed)]:
                print_row([name, level, failures[0].reason])
                continue
            peer, setting = min(zip(peers, settings, strict=True), key=lambda pair: pair[0].seconds)
            (batch, single, alone), edges, count = ours, code.matrix.nnz, len(peer.wrong)
            ratios.append(peer.seconds / batch.seconds)
            cells = [figure(code.length / each.seconds / 1e6) for each in (peer, batch)]
            cells += [f"{peer.seconds / each.seconds:.1f}x" for each in (batch, single)]
            cells += [figure(1e9 * each.seconds / each.iterations / edges) for each in (peer, single)]
            cells += [count, peer.wrong.sum(), batch.wrong[:count].sum()]
            cells += [*(figure(1e6 * each.seconds) for each in (peer, alone)), figure(batch.first_call)]
            print_row([name, level, setting["schedule"], *cells, *(figure(e.peak_bytes / 1e6) for e in (peer, batch))])
        published = f" AFF3CT publishes {_AFF3CT_NANOSECONDS} ns an edge, in 16 bits on other hardware."
        print(f"\nSpeed-up: {summary(ratios)}.{published * (rule == 'min-sum')}")


def _received(code, level: float, frames: int):
    rng, variance = np.random.default_rng(0), 1 / (2 * code.rate * 10 ** (level / 10))
    words = code.encode(rng.integers(2, size=(frames, code.dimension), dtype=np.uint8))
    noise = rng.standard_normal(words.shape, np.float32) * np.float32(variance**0.5)
    return words, (1 - 2 * words.astype(np.float32) + noise) * np.float32(2 / variance)


def _peer(code, words, llr, setting, seconds: float) -> _Run:
    from ldpc import BpDecoder

    matrix = sparse.csr_matrix(code.matrix)
    decoder = BpDecoder(matrix, error_rate=0.1, max_iter=_MAX_ITERATIONS, input_vector_type="syndrome", **setting)
    spent, wrong, iterations = 0.0, [], 0
    for word, ratios in zip(words, llr, strict=True):
        hard = (ratios < 0).astype(np.uint8)
        syndrome = (matrix @ hard % 2).astype(np.uint8)
        decoder.update_channel_probs(1 / (1 + np.exp(np.abs(ratios, dtype=float))))
        start = time.perf_counter()
        errors = decoder.decode(syndrome)
        spent, iterations = spent + time.perf_counter() - start, iterations + decoder.iter
        wrong.append((hard ^ errors != word).any())
        if spent > seconds:
            break
    return _Run(spent / len(wrong), np.array(wrong), iterations / len(wrong), 0, peak_bytes())


def _ours(code, words, llr, rule: str, at_once: int, threads: int | None, seconds: float) -> _Run:
    if threads:
        os.environ["SUMPROD_THREADS"] = str(threads)
    decode, start = partial(code.decode, rule=rule, max_iterations=_MAX_ITERATIONS), time.perf_counter()
    with jit_mode("on"):
        decode(llr[: min(at_once, 64)])
        first_call, spent, wrong, iterations = time.perf_counter() - start, 0.0, [], 0
        while spent < seconds:
            chosen = slice(None) if at_once > 1 else len(wrong) % len(llr)
            start = time.perf_counter()
            result = decode(llr[chosen])
            bits = result.bits
            spent, iterations = spent + time.perf_counter() - start, iterations + np.sum(result.iterations)
            wrong.append((bits != words[chosen]).any(axis=-1))
    return _Run(spent / np.size(wrong), np.ravel(wrong), iterations / np.size(wrong), first_call, peak_bytes())


def curves(least_rate: float = 1e-3, frame_errors: int = 50, most_edges: float = 2.5e8) -> None:
    """Every published point down to a frame error rate, against ours by Fisher's exact test.

    A level stops at `frame_errors`, or when its frames have `most_edges` edges in all.
    """
    variants = {"random words": {}, "zero word": {"zero_word": True}, "random words, float64": {"precision": "float64"}}
    columns = ["Code", "Published decoder", "Iterations", "Points", "Last Eb/N0", "Published FER"]
    columns += [f"{measure}, {name}" for name in variants for measure in ("FER", "Least p")]
    print_head("Frame error rates beside the published curves", columns)
    chances = []
    for number, curve in enumerate(json.loads((data_folder() / "ldpc" / "curves.json").read_text())):
        code, (options, label, is_same) = sp.LDPC.read(data_folder() / "ldpc" / curve["matrix"]), _decoder_for(curve)
        # The first point below the rate is taken too if it is near, so that the curve is checked to its end.
        points = [point for point in curve["points"] if 0.7 * least_rate <= point[5] < 0.99]
        if not points:
            continue
        limits = {"frame_errors": frame_errors, "max_frames": int(most_edges / code.matrix.nnz), "seed": number}
        # A frame that fails after thousands of sweeps is slow, so those curves get less work.
        is_slow, cells = options["max_iterations"] > 1000, []
        limits["frame_errors"] = max(1, frame_errors // 4) if is_slow else frame_errors
        for name, variant in variants.items():
            if variant and (is_slow or not is_same):
                cells += ["not run", ""]
                continue
            rates = code.simulate([point[0] for point in points], **limits, **options, **variant)
            tests = [
                stats.fisher_exact([[errors, frames - errors], [ours.frame_errors, ours.frames - ours.frame_errors]])
                for (_, frames, _, errors, _, _), ours in zip(points, rates, strict=True)
            ]
            chances += [test.pvalue for test in tests if is_same and name == "random words"]
            cells += [f"{rates[-1].fer:.2e}", f"{min(test.pvalue for test in tests):.2g}"]
        about = [curve["matrix"].removesuffix(".alist"), label + " *" * (not is_same), options["max_iterations"]]
        print_row([*about, len(points), points[-1][0], f"{points[-1][5]:.2e}", *cells])
    low = sum(chance < 0.01 for chance in chances)
    print(f"\nWith random words, {low} of {len(chances)} points have p below 0.01. Chance alone gives up to 1 in 100.")
    print("A * marks a decoder that sumprod lacks, which is set beside the nearest one and is not counted.")


def _decoder_for(curve):
    """Our options for a published run, its name, and whether ours is the same decoder."""
    settings = curve["settings"]
    schedule, rule, least = settings["Type (D)"], settings["Implementation"], settings.get("Min type", "")
    options = {"schedule": "flooding" if "FLOODING" in schedule else "layered"}
    options["max_iterations"] = int(settings["Num. of iterations (i)"])
    is_min_sum = rule == "NMS" or least == "MIN"
    options |= {"scale": float(settings.get("Normalize factor", 1))} if is_min_sum else {"rule": "sum-product"}
    label = f"{schedule.removeprefix('BP_').replace('_', ' ').lower()} {rule} {least}".strip()
    return options, label, "VERTICAL" not in schedule and least in ("", "MIN")
