"""The 48 UAI instances that have published marginals and log Z."""

import functools
import math
import time
import warnings

import numpy as np

import sumprod as sp
from benchmarks import harness
from benchmarks.harness import Failed, figure, print_head, print_row
from sumprod.runtime import jit_mode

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
    # The default on a machine of this size.
    engine = sp.infer(model, max_memory=MEMORY_LIMIT / 2)
    plan = engine.plan(evidence)
    try:
        posterior = engine.marginals(evidence)
    except sp.TooLargeError:
        return plan.width, plan.slices, time.perf_counter() - start, harness.peak_bytes(), None, plan.memory
    return (
        plan.width,
        plan.slices,
        time.perf_counter() - start,
        harness.peak_bytes(),
        posterior.to_numpy(),
        posterior.log_z,
    )


def exact():
    print_head(
        "UAI 2014, exact",
        ["Instance", "Width", "Slices", "Seconds", "Peak GB", "Marginals off by", "log Z off by", "Result"],
    )
    matched = 0
    for number, (name, model, evidence, marginals, log_z) in enumerate(instances()):
        if number == 0:
            # Leaves the kernels compiled on disk.
            harness.isolated(functools.partial(solve, model, evidence), 2 * TIME_LIMIT)
        outcome = harness.isolated(functools.partial(solve, model, evidence), 2 * TIME_LIMIT)
        if isinstance(outcome, Failed):
            print_row([name, *[""] * 6, outcome.reason])
            continue
        width, slices, seconds, peak, found, total = outcome
        cells = [name, width, slices, figure(seconds), f"{peak / 1e9:.2f}"]
        if found is None:
            print_row([*cells, "", "", f"refused: needs {figure(total / 1e9)} GB"])
            continue
        error = np.abs(found - marginals).max()
        matches = error <= 1e-5 and abs(total - log_z) <= log_z_tolerance(log_z) and peak <= MEMORY_LIMIT
        matched += matches
        print_row([*cells, f"{error:.0e}", f"{abs(total - log_z):.0e}", "matches" if matches else "WRONG"])
    print(f"\n{matched} of {number + 1} match.")


def approximate_one(method, model, evidence):
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=sp.ConvergenceWarning):
        posterior = sp.infer(model, method).marginals(evidence)
    return time.perf_counter() - start, posterior.report.converged, posterior.to_numpy(), posterior.log_z


def approximate():
    """Default options. For each family of instances, the worst time and the mean error of each method."""
    methods, families, problems = ("bp", "trw", "mean-field", "kikuchi"), {}, list(instances())
    for method in methods:
        # Compiles before forking, both for plain probabilities and for logs.
        for _, model, evidence, *_ in problems[21:22]:
            with jit_mode("on"):
                sp.infer(model, method, max_iterations=3, tolerance=0).marginals(evidence)
    converged, held, finite = dict.fromkeys(methods, 0), 0, 0
    for name, model, evidence, marginals, log_z in problems:
        row, bounds = {}, {}
        for method in methods:
            outcome = harness.isolated(functools.partial(approximate_one, method, model, evidence), TIME_LIMIT)
            if not isinstance(outcome, Failed):
                seconds, settled, found, bounds[method] = outcome
                assert not np.isnan([*found, bounds[method]]).any(), (name, method)
                converged[method] += settled
                row[method] = seconds, np.abs(found - marginals).mean()
        lower, upper = bounds.get("mean-field", -math.inf), bounds.get("trw", math.inf)
        held += lower - log_z_tolerance(log_z) <= log_z <= upper + log_z_tolerance(log_z)
        finite += math.isfinite(upper - lower)
        families.setdefault(name.split("_")[0], []).append((row, upper - lower))
    columns = [f"{method}: error, most s" for method in methods]
    print_head("Approximate methods on the UAI instances", ["Family", "Instances", *columns, "Mean gap in log Z"])
    for family, rows in families.items():
        cells = []
        for method in methods:
            seconds, errors = zip(*(row.get(method, (TIME_LIMIT, math.nan)) for row, _ in rows), strict=True)
            cells.append(f"{np.mean(errors):.3f}, {max(seconds):.2g}")
        print_row([family, len(rows), *cells, figure(np.mean([gap for _, gap in rows]))])
    counts = ", ".join(f"{method} {count}" for method, count in converged.items())
    print(f"\nOf {len(problems)}: the bounds hold on {held}, and both are finite on {finite}. Converged: {counts}.")


def best_one(method, model, evidence):
    start = time.perf_counter()
    best = sp.infer(model, method, max_memory=MEMORY_LIMIT / 2).map(evidence)
    return time.perf_counter() - start, best.log_score, best.upper_bound


def best():
    columns = ["Given score", "exact", "Seconds", "trw", "Its bound", "Seconds"]
    print_head("MAP on the UAI instances, as log scores above the given one", ["Instance", *columns])
    paths, reached, held = sorted((harness.data_folder() / "uai" / "map").glob("*.uai.gz")), 0, 0
    for path in paths:
        model = sp.read(path)
        evidence = sp.read_evidence(path.with_suffix(".evid"), model)
        given = dict(enumerate(path.with_suffix(".MAP").read_text().split()[2:]))
        floor = sp.infer(model).log_z(given)
        if path == paths[0]:
            best_one("trw", model, evidence)
        exact, trw = (
            harness.isolated(functools.partial(best_one, each, model, evidence), TIME_LIMIT)
            for each in ("exact", "trw")
        )
        cells = ["too large", ""] if isinstance(exact, Failed) else [f"{exact[1] - floor:+.2f}", f"{exact[0]:.2g}"]
        print_row(
            [
                path.name.split(".")[0],
                f"{floor:.2f}",
                *cells,
                f"{trw[1] - floor:+.2f}",
                f"{trw[2] - floor:+.2f}",
                f"{trw[0]:.2g}",
            ]
        )
        reached += max(each[1] for each in (exact, trw) if not isinstance(each, Failed)) >= floor - 1e-6
        held += trw[2] >= floor - 1e-6
    print(
        f"\nOf {len(paths)}: the better of the two reaches the given score on {reached}, and the bound holds on {held}."
    )
