"""Every public function and command, on a tiny input, a usual one and ten times that.

    python -m benchmarks survey             all rows
    python -m benchmarks survey:files       one area, or else the rows whose titles have that word
    python -m benchmarks survey-check       the tiny size alone, with answers compared and nothing timed

Each area is a module of rows. `rows.py` says how to write one.
"""

AREAS = (
    "building",
    "queries",
    "shapes",
    "results",
    "approximate",
    "structure",
    "files",
    "frames",
    "sequences",
    "gaussian",
    "continuous",
    "ready_made",
    "pictures",
    "commands",
    "tensors",
)
