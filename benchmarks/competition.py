"""The 48 UAI instances that have published marginals and log Z."""

import functools
import math
import time

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import Failed, figure, print_head, print_row

TIME_LIMIT, MEMORY_LIMIT = 60, 16e9


def instances():
    """Each instance's name, model, evidence, published marginals and published log Z."""
    for path in sorted((harness.data_folder() / "uai" / "mar_pr").glob("*.uai.gz")):
        model = sp.read(path)
        numbers = np.array(path.with_suffix(".MAR").read_text().split()[2:], float)
        marginals = np.delete(numbers, model.variables.state_starts[:-1] + np.arange(len(model.variables)))
        log_z = float(path.with_suffix(".PR").read_text().split()[1]) * math.log(10)
        yield (
            path.name.split(".")[0],
            model,
            sp.read_evidence(path.with_suffix(".evid"), model),
            marginals,
            log_z,
        )


def log_z_tolerance(log_z):
    """The rounding of the published figure."""
    return max(1e-4 * math.log(10), 2e-5 * abs(log_z))


def solve(model, evidence):
    start = time.perf_counter()
    engine = sp.infer(model, max_memory=MEMORY_LIMIT - 1e9)
    plan = engine.plan(evidence)
    try:
        posterior = engine.marginals(evidence)
    except sp.TooLargeError:
        return plan.width, time.perf_counter() - start, harness.peak_bytes(), None, plan.memory
    return (
        plan.width,
        time.perf_counter() - start,
        harness.peak_bytes(),
        posterior.to_numpy(),
        posterior.log_z,
    )


def exact():
    print_head(
        "UAI 2014, exact",
        ["Instance", "Width", "Seconds", "Peak GB", "Marginals off by", "log Z off by", "Result"],
    )
    matched = 0
    for number, (name, model, evidence, marginals, log_z) in enumerate(instances()):
        if number == 0:
            # Leaves the kernels compiled on disk.
            harness.isolated(functools.partial(solve, model, evidence), 2 * TIME_LIMIT)
        outcome = harness.isolated(functools.partial(solve, model, evidence), TIME_LIMIT)
        if isinstance(outcome, Failed):
            print_row([name, "", "", "", "", "", outcome.reason])
            continue
        width, seconds, peak, found, total = outcome
        cells = [name, width, figure(seconds), f"{peak / 1e9:.2f}"]
        if found is None:
            print_row([*cells, "", "", f"refused: needs {figure(total / 1e9)} GB"])
            continue
        error = np.abs(found - marginals).max()
        matches = error <= 1e-5 and abs(total - log_z) <= log_z_tolerance(log_z) and peak <= MEMORY_LIMIT
        matched += matches
        print_row([*cells, f"{error:.0e}", f"{abs(total - log_z):.0e}", "matches" if matches else "WRONG"])
    print(f"\n{matched} of {number + 1} match.")
