"""Run the named jobs, or all of them, and print their tables as Markdown.

`survey:WORD` runs one area of the survey, or the rows whose titles have that word.
"""

import subprocess
import sys
from importlib import import_module

JOBS = {
    "marginals": "networks.marginals",
    "first": "networks.first",
    "target": "networks.target",
    "map": "networks.best",
    "read": "networks.reading",
    "trees": "scale.trees",
    "startup": "scale.startup",
    "uai": "competition.exact",
    "pgmax": "loopy.iterations",
    "sweeps": "loopy.scaling",
    "uai-approximate": "competition.approximate",
    "uai-map": "competition.best",
    "formats": "formats.reading",
    "saving": "saving.saving",
    "separation": "separation.separation",
    "derivatives": "derivatives.derivatives",
    "predict": "predicting.rows",
    "predict-stream": "predicting.stream",
    "chow-liu": "learning.trees",
    "em": "fitting.iteration",
    "ldpc": "codes.decoding",
    "ldpc-curves": "codes.curves",
    "images": "images.images",
    "images-large": "images.large",
    "hmm": "hmm.passes",
    "crf": "crf.training",
    "kalman": "kalman.passes",
    "tracking": "kalman.tracking",
    "gaussian": "gaussian.grids",
    "skill": "variational.skill",
    "mixture": "variational.mixture",
    "recommender": "variational.recommender",
    "torch-crf": "torch_inference.crf",
    "torch-fixed-point": "torch_inference.fixed_point",
    "torch-layers": "torch_layers.layers",
    "lab": "lab.responses",
    "workers": "workers.scaling",
    "survey": "survey.report.survey",
    "survey-check": "survey.report.check",
}

chosen = sys.argv[1:] or list(JOBS)
if not all(job in JOBS or job.startswith(("survey:", "survey-check:")) for job in chosen):
    raise SystemExit(f"The jobs are: {' '.join(JOBS)}")
if len(chosen) == 1:
    job, *word = chosen[0].split(":", 1)
    module, function = JOBS[job].rsplit(".", 1)
    getattr(import_module(f"benchmarks.{module}"), function)(*word)
else:
    # A process each, so that no job's memory counts against another's.
    for job in chosen:
        subprocess.run([sys.executable, "-m", "benchmarks", job], check=True)
