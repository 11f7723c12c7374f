"""Run the named jobs, or all of them, and print their tables as Markdown."""

import sys

from benchmarks import competition, networks, scale

JOBS = {
    "marginals": networks.marginals,
    "first": networks.first,
    "target": networks.target,
    "map": networks.best,
    "read": networks.reading,
    "trees": scale.trees,
    "startup": scale.startup,
    "uai": competition.exact,
}

chosen = sys.argv[1:] or list(JOBS)
if not JOBS.keys() >= set(chosen):
    raise SystemExit(f"The jobs are: {' '.join(JOBS)}")
for job in chosen:
    JOBS[job]()
