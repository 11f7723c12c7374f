"""The list of commands, and how each way of ending becomes an exit code."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from sumprod.cli.terminal import REFUSED, emit, say
from sumprod.errors import ConvergenceWarning, QueryError, SumprodError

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
        app.command(name, cls=_Command)(getattr(import_module(f"sumprod.cli.{module}"), function))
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


class _Command(TyperCommand):
    """Typer keeps only the last value of an option that is repeated, which would lose a file of evidence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, typed = self.make_parser(ctx).parse_args(list(args))
        for option in typed:
            if not option.multiple and not getattr(option, "is_flag", False) and typed.count(option) > 1:
                raise QueryError(f"{option.opts[0]} is given more than once, but takes one value. Keep one.")
        return super().parse_args(ctx, args)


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
