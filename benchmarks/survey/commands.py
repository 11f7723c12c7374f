"""Each command, from its files to its output. They run in this process: the job `startup` times a whole one."""

import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import sumprod as sp
from benchmarks.survey.inputs import cases, network, picture, regular_code, square
from benchmarks.survey.rows import Area
from sumprod.cli.app import run
from sumprod.cli.terminal import NOT_CONVERGED

row = Area()


def command(line, what, usual, write, **options):
    @row(f"`sumprod {line}`, {what}", usual, **options)
    def _(size, random):
        write(size, random)

        def ours():
            if (code := run(shlex.split(line))) not in (0, NOT_CONVERGED):
                raise RuntimeError(f"The exit code was {code}.")

        yield ours


def model(size, random):
    sp.write(network(size), "net.bif")


def grid(size, random):
    sp.write(square(size), "grid.uai")


def batch(size, random):
    model(30, random)
    Path("cases.json").write_text(json.dumps(cases(size, blank=0.7).to_pylist()))


def table(size, random):
    model(30, random)
    pl.from_arrow(cases(size)).write_csv("in.csv")


def numbers(size, random):
    pl.DataFrame(random.normal(size=(size, 20)).cumsum(axis=1).round(3)).write_csv("in.csv")


def frames(size, random):
    bits = 1200 if size > 6 else 24
    regular_code(bits).write("code.alist")
    np.savetxt("in.txt", random.normal(4, 2.6, (size, bits)), "%.3f")


def code(size, random):
    regular_code(size).write("code.alist")


def photograph(size, random):
    Image.fromarray(picture(size)).save("in.png")


command("marginals net.bif -e n5=low", "nodes", 200, model)
command("marginals net.bif -e n5=low --json", "nodes", 200, model)
command("marginals grid.uai --method bp", "pixels", 300, grid)
command("marginals net.bif --evidence-file cases.json", "cases", 10, batch, tiny=2)
command("marginals net.bif --evidence-file cases.json --json", "cases", 50, batch, tiny=2)
command("map net.bif -e n5=low", "nodes", 200, model)
command("map net.bif --evidence-file cases.json", "cases", 50, batch, tiny=2)
command("logz net.bif --evidence-file cases.json", "cases", 200, batch, tiny=2)
command("logz grid.uai --bounds", "pixels", 200, grid)
command("sample net.bif -n 1000 --seed 1 -o out.csv", "nodes", 100, model)
command("sample net.bif -n 100 --seed 1 --json", "nodes", 100, model)
command("independent net.bif n0 n5 --given n3", "nodes", 300, model)
command("explain net.bif -t n0 -e n5=low", "nodes", 100, model)
command("info net.bif", "nodes", 200, model)
command("convert net.bif net.xdsl", "nodes", 200, model)
command("draw net.bif -e n5=low -o net.svg", "nodes", 10, model)
command("lab net.bif --method bp --rounds 10 -o run.html", "nodes", 10, model, job="lab")
command("predict net.bif in.csv -t n0 -o out.csv", "rows", 5_000, table, job="predict-stream", tiny=3)
command("predict net.bif in.csv --answer impute", "rows", 5_000, table, tiny=3)
command("learn in.csv -o out.sumprod", "rows of 20 numbers", 5_000, numbers, tiny=30)
command("learn in.csv --structure net.bif --max-iterations 3 -o out.bif", "rows", 2_000, table, tiny=3)
command("ldpc code.alist in.txt -o out.txt", "frames of 1,200 ratios", 100, frames)
command("ldpc code.alist --at 2 --max-frames 32 --zero-word", "bits", 600, code, tiny=24)
command("denoise in.png -o out.png", "pixels", 3_000, photograph, tiny=9)
