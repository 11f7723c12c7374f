"""Image models beside PyMaxflow's graph cuts."""

import functools
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import sumprod as sp
from benchmarks.harness import data_folder, figure, isolated, peak_bytes, print_head, print_row


def noisy_blobs(side: int, flips: float) -> np.ndarray:
    generator = np.random.default_rng(0)
    return (gaussian_filter(generator.normal(size=(side, side)), 12) > 0) ^ (generator.random((side, side)) < flips)


def measured(work, repeats: int = 3) -> tuple:
    """The first call's seconds, with loading or compiling, then the least of later ones, the result and the peak."""

    def run() -> tuple:
        seconds = []
        for _ in range(1 + repeats):
            start = time.perf_counter()
            result = work()
            seconds.append(time.perf_counter() - start)
        return seconds[0], min(seconds[1:]), result, peak_bytes() / 1e6

    return isolated(run, 600)


def ours(solve, *arguments, **options):
    def work() -> tuple:
        with warnings.catch_warnings(action="ignore", category=sp.ConvergenceWarning):
            found = solve(*arguments, **options)
        return found.energy, found.bound, found.report.iterations

    return work


def show(job: str, side: str, timing: tuple, peer_seconds: float | None = None) -> None:
    first, seconds, (energy, bound, sweeps), peak = timing
    ratio = "" if peer_seconds is None else f"{peer_seconds / seconds:.1f}x"
    bound = "" if bound is None else f"{bound:,.1f}"
    print_row([job, side, f"{energy:,.1f}", bound, sweeps or "", figure(seconds), ratio, figure(first), figure(peak)])


def images() -> None:
    columns = ["Job", "Side", "Energy", "Bound", "Sweeps", "Seconds", "Ratio", "First call, s", "Peak MB"]
    print_head("Images", columns)
    tsukuba()
    for flips in (0.1, 0.25):
        binary(flips)
    picture, mask = (
        np.asarray(Image.open(data_folder() / f"images/penguin-{name}.png").convert("L")) for name in ("input", "mask")
    )
    model = {"noise": 0.5**0.5, "smoothness": 25, "cap": 200**0.5}
    show("penguin", "sumprod", measured(ours(sp.images.inpaint, picture, mask == 0, **model), repeats=1))


def tsukuba() -> None:
    """PyMaxflow's expansion has no weight for each edge, so the race is on the energy that has none."""
    from maxflow.fastmin import aexpansion_grid

    left, right = (
        np.asarray(Image.open(data_folder() / f"images/tsukuba-im{side}.png").convert("RGB")) for side in "LR"
    )
    costs = np.full((*left.shape[:2], 16), 765.0)
    for shift in range(16):
        costs[:, shift:, shift] = np.abs(left[:, shift:].astype(int) - right[:, : -shift or None]).sum(axis=2)
    pairs = 20.0 * np.minimum(np.abs(np.subtract.outer(np.arange(16), np.arange(16))), 2)

    def expansion() -> tuple:
        labels = aexpansion_grid(costs, pairs)
        energy = np.take_along_axis(costs, labels[..., np.newaxis], 2).sum()
        return energy + pairs[labels[1:], labels[:-1]].sum() + pairs[labels[:, 1:], labels[:, :-1]].sum(), None, None

    peer = measured(expansion, repeats=2)
    show("Tsukuba, plain", "PyMaxflow", peer)
    solve = functools.partial(ours, sp.images.label, costs, sp.factors.TruncatedLinear(20, 2))
    sweeps = isolated(lambda: next(n for n in range(5, 500, 5) if solve(max_iterations=n)()[0] <= peer[2][0]), 600)
    show("", "sumprod, to that energy", measured(solve(max_iterations=sweeps)), peer[1])
    show("", "sumprod, defaults", measured(solve(), repeats=1), peer[1])
    show("Tsukuba, weighted", "sumprod, defaults", measured(ours(sp.images.stereo, left, right, 16), repeats=1))


def binary(flips: float) -> None:
    import maxflow

    noisy, flip = noisy_blobs(512, flips), np.log((1 - flips) / flips)

    def cut() -> tuple:
        graph = maxflow.GraphFloat()
        nodes = graph.add_grid_nodes(noisy.shape)
        graph.add_grid_edges(nodes, 1.0, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
        graph.add_grid_tedges(nodes, flip * ~noisy, flip * noisy)
        energy = graph.maxflow()
        graph.get_grid_segments(nodes)
        return energy, energy, None

    peer = measured(cut)
    show(f"Binary 512x512, {flips:.0%} flipped", "PyMaxflow", peer)
    show("", "sumprod, gap=1e-3", measured(ours(sp.images.denoise, noisy, noise=flips, gap=1e-3)), peer[1])


def large() -> None:
    print_head("`sumprod denoise` on a binary picture", ["Pixels", "Uncertainty", "Seconds", "Peak MB"])
    # Linux counts the parent's memory against a child, so the child reads its own peak.
    report = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
    program = f"import sys; from sumprod.cli.app import run; assert run(sys.argv[1:]) == 0; {report}"
    with tempfile.TemporaryDirectory() as folder:
        for side, is_shown in ((200, False), (632, True), (2000, True)):
            Image.fromarray(noisy_blobs(side, 0.1)).save(Path(folder, "in.png"))
            for extra in ([], ["--uncertainty", "doubt.png"]):
                command, start = (
                    [sys.executable, "-c", program, "denoise", "in.png", "-o", "out.png"],
                    time.perf_counter(),
                )
                output = subprocess.run(command + extra, cwd=folder, capture_output=True, text=True, check=True).stdout
                seconds, peak = time.perf_counter() - start, int(output.split()[-1]) * 1024 / 1e6
                if is_shown:
                    print_row([f"{side**2:,}", "yes" if extra else "no", figure(seconds), figure(peak)])
