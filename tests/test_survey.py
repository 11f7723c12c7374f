"""The survey has a row for every public function, method and command. What a row covers is found by running it."""

import inspect
import os
import re
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import sumprod as sp
from sumprod.cli.app import COMMANDS

ROOT = Path(__file__).parents[1]
# Methods that subclasses replace, or that only word a message.
UNTIMED = {"Engine.steps", "Engine.expands", "Kind.form", "BayesianNetwork.describe_row"}
UNTIMED |= {"Emissions.log_likelihoods", "Emissions.sample"}
TORCH_HOOKS = {"extra_repr", "reset_parameters"}
# The other methods of emissions are for the HMM to call.
OF_EMISSIONS = {"log_likelihoods", "refit", "sample"}


@pytest.fixture
def survey(monkeypatch):
    """Imports a module of the survey."""
    monkeypatch.syspath_prepend(ROOT)
    return lambda name="": import_module(f"benchmarks.survey.{name}".rstrip("."))


def public_objects():
    modules = re.findall(r"automodule:: (\S+)", (ROOT / "docs/api.md").read_text())
    for module in (sp, *map(import_module, modules)):
        yield from (getattr(module, name) for name in getattr(module, "__all__", ()))


def is_for_users(owner, name):
    if issubclass(owner, sp.emissions.Emissions):
        return name in OF_EMISSIONS
    return not name.startswith("_") and name not in TORCH_HOOKS


def functions_and_methods():
    """The code of each public function, and that of each method and command, with their names."""
    functions, methods = {}, {}
    for public in public_objects():
        if inspect.isfunction(public):
            functions[inspect.unwrap(public).__code__] = f"{public.__module__}.{public.__name__}"
        elif inspect.isclass(public):
            for name, member in inspect.getmembers(public, inspect.isroutine):
                function = inspect.unwrap(getattr(member, "__func__", member))
                if is_for_users(public, name) and (getattr(function, "__module__", "") or "").startswith("sumprod"):
                    methods[function.__code__] = function.__qualname__
    for name, place in COMMANDS.items():
        module, function = place.split(".")
        methods[inspect.unwrap(getattr(import_module(f"sumprod.cli.{module}"), function)).__code__] = f"sumprod {name}"
    return functions, methods


def calls_of(rows, surroundings):
    """The code that the rows' timed calls reach, and the part of it that the survey itself calls."""
    reached, direct = set(), set()

    def note(frame, event, argument):
        reached.add(frame.f_code)
        if frame.f_back.f_globals.get("__name__", "").startswith("benchmarks."):
            direct.add(frame.f_code)

    for row in rows:
        with surroundings("off"):
            ours, tracer = next(row.sides(row.tiny)), sys.gettrace()
            sys.settrace(note)
            try:
                ours.call()
            finally:
                sys.settrace(tracer)
    return reached, direct


def with_no_row(rows, survey):
    reached, direct = calls_of(rows, survey("measuring").surroundings)
    functions, methods = functions_and_methods()
    missing = {name for code, name in functions.items() if code not in direct}
    return (missing | {name for code, name in methods.items() if code not in reached}) - UNTIMED


@pytest.fixture
def rows(survey):
    for needed in ("torch_geometric", "matplotlib", "pygraphviz", "pandas", "polars"):
        pytest.importorskip(needed)
    return [row for area in survey().AREAS for row in survey(area).row.rows]


def test_everything_public_has_a_row(rows, survey):
    assert len({row.title for row in rows}) == len(rows)
    # Only `exchange` needs these, and it cannot run without them.
    absent = tuple(package for package in ("pgmpy", "pyagrum") if not find_spec(package))
    runnable = [row for row in rows if not any(package in row.title for package in absent)]
    assert {name for name in with_no_row(runnable, survey) if not name.endswith(absent)} == set()


def test_a_row_covers_only_what_it_times(rows, survey):
    missing = with_no_row([row for row in rows if row.title.startswith("`sumprod info")], survey)
    assert "sumprod info" not in missing
    # The row writes a file before it is timed, and the command calls `read` for it.
    assert {"sumprod map", "HMM.smooth", "sumprod.files.write", "sumprod.files.read"} <= missing


@pytest.mark.skipif(sys.platform != "linux", reason="Memory is read from /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_bad_row_is_marked_and_the_others_go_on(survey, monkeypatch):
    measuring, row = survey("measuring"), survey("rows").Area()
    monkeypatch.setattr(measuring, "CALL_SECONDS", 1)
    row.on(int, "raises", 10, lambda size: 1 / 0)
    row.on(int, "hangs", 10, lambda size: size == 100 and time.sleep(60))
    row.on(int, "crashes", 10, lambda size: os._exit(1))
    row("differs", 10, "a peer")(lambda size, random: iter([lambda: size, lambda: -size]))
    row("agrees", 10, "a peer")(lambda size, random: iter([lambda: np.ones(size).sum(), lambda: size]))
    raises, hangs, crashes, differs, agrees = survey("report").results(lambda: row.rows, measuring.measure)
    assert raises.fault.startswith("ZeroDivisionError")
    assert hangs.stopped and len(hangs.seconds) == 2
    assert "crashed" in crashes.fault
    assert "differ" in differs.fault and not differs.peer_seconds
    assert not agrees.fault and len(agrees.seconds) == 3 and len(agrees.peer_seconds) >= 2


def test_the_worst_rows_are_listed(survey, capsys):
    measured = survey("measuring").Measured
    survey("report").print_worst(
        [
            measured("quadratic", 1, 10, "", "", [1, 1, 100]),
            measured("rightly so", 1, 100, "", "", [1, 1, 100]),
            measured("behind", 1, 10, "a peer", "", [1, 2, 20], [3, 1]),
            measured("ahead", 1, 10, "a peer", "", [1, 2, 20], [3, 4]),
        ]
    )
    listed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("-")]
    assert listed == ["- quadratic: 100x, where 10x is needed", "- behind: 3x / 0.5x against a peer"]
