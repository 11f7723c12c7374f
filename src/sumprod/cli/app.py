"""The list of commands, and how each way of ending becomes an exit code."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from sumprod.cli.terminal import REFUSED, emit, say
from sumprod.errors import ConvergenceWarning, SumprodError

# Each command's module and function. Only those that are needed are imported.
COMMANDS = {
    "marginals": "queries.marginals",
    "map": "queries.map_",
    "logz": "queries.logz",
    "sample": "sampling.sample",
    "independent": "independence.independent",
    "explain": "explaining.explain",
    "predict": "predicting.predict",
    "learn": "learning.learn",
    "ldpc": "codes.ldpc",
    "denoise": "denoising.denoise",
    "draw": "drawing.draw",
    "lab": "serving.lab",
    "info": "models.info",
    "convert": "models.convert",
}


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit code."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_sumprod)
    # Typer takes about a millisecond to build a command, so only the one that is asked for is built.
    for name in [arguments[0]] if arguments and arguments[0] in COMMANDS else COMMANDS:
        module, function = COMMANDS[name].split(".")
        app.command(name)(getattr(import_module(f"sumprod.cli.{module}"), function))
    try:
        # The commands say this themselves, after the answer.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            typer.main.get_command(app).main(list(arguments), prog_name="sumprod")
    except SystemExit as stop:
        return int(stop.code or 0)
    except SumprodError as error:
        say(f"Error: {error}")
    except MemoryError:
        say("Error: The system ran out of memory.")
    return REFUSED


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        emit([f"sumprod {version('sumprod')}\n"])
        raise typer.Exit


def _sumprod(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Ask questions of Bayesian networks, Markov networks and factor graphs."""
