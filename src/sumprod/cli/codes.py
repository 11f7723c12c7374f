"""The command `ldpc`, which decodes a file of frames or measures a code's error rates."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from sumprod.cli import options
from sumprod.cli.imports import forgo_pandas
from sumprod.cli.printing import to_json
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import NOT_CONVERGED, emit, say
from sumprod.errors import QueryError
from sumprod.formats.received import read_frames
from sumprod.formats.storage import save, writing
from sumprod.model.display import aligned_lines
from sumprod.runtime.executors import connected

if TYPE_CHECKING:
    from sumprod.apps.ldpc import LDPC

_MOST_LEVELS = 1000
_LEVELS_HELP = "Simulate at these levels, as in 1,2.5 or 1:3:0.5 (first:last:step): Eb/N0 in dB, or probabilities."


def ldpc(
    code: Annotated[Path, typer.Argument(metavar="CODE", readable=False, help="A parity-check matrix, as alist.")],
    frames: Annotated[
        Path | None,
        typer.Argument(metavar="[FRAMES]", readable=False, help="Decode these: text with a line a frame, or .npy."),
    ] = None,
    holds: Annotated[
        Literal["llr", "bits", "syndromes"] | None,
        typer.Option("--input", help="What FRAMES holds. By default, log-likelihood ratios, positive for 0."),
    ] = None,
    error_rate: Annotated[
        float | None, typer.Option(metavar="P", help="For bits or syndromes: the probability that a bit is wrong.")
    ] = None,
    message: Annotated[bool, typer.Option("--message", help="Give each frame's message, not its codeword.")] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", readable=False, help="Write decoded bits here: text, or .npy."),
    ] = None,
    at: Annotated[list[str] | None, typer.Option(metavar="LEVELS", help=_LEVELS_HELP)] = None,
    channel: Annotated[Literal["awgn", "bsc", "erasure"] | None, typer.Option(help="By default, awgn.")] = None,
    frame_errors: Annotated[int | None, typer.Option(metavar="N", help="Errors to wait for. By default, 100.")] = None,
    max_frames: Annotated[int | None, typer.Option(metavar="N", help="For each level. By default, a million.")] = None,
    zero_word: Annotated[bool, typer.Option("--zero-word", help="Send zeros, not random codewords.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For the simulation. By default, 0.")] = None,
    scheduler: options.Scheduler = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Plot the error rates: .png, .svg or .pdf.")
    ] = None,
    rule: Literal["min-sum", "sum-product"] = "min-sum",
    schedule: Literal["layered", "flooding"] = "layered",
    max_iterations: Annotated[int, typer.Option(metavar="N", help="The most sweeps for a frame.")] = 50,
    scale: Annotated[float | None, typer.Option(metavar="X", help="For min-sum: multiplies each message.")] = None,
    offset: Annotated[float, typer.Option(metavar="X", help="For min-sum: moves each message towards zero.")] = 0.0,
    precision: Literal["float32", "float64"] = "float32",
    as_json: options.Json = False,
) -> None:
    """Decode frames of an LDPC code, or simulate its error rates."""
    from sumprod.apps.ldpc import LDPC

    tuning: dict[str, Any] = {"rule": rule, "schedule": schedule, "max_iterations": max_iterations}
    tuning |= {"scale": scale, "offset": offset, "precision": precision}
    decoding = options.given(input=holds, error_rate=error_rate, message=message, output=output)
    trial = options.given(
        channel=channel, frame_errors=frame_errors, max_frames=max_frames, zero_word=zero_word, seed=seed
    )
    if (frames is None) == (not at):
        raise QueryError("Give either a file of FRAMES to decode, or --at with the levels of noise to simulate.")
    if at:
        options.refuse(decoding, "is for decoding FRAMES")
    else:
        options.refuse(trial | options.given(plot=plot, scheduler=scheduler), "is for a simulation with --at")
    if frames is not None:
        options.check_output(output, code, frames)
        forgo_pandas()
        _decode(LDPC.read(code), frames, holds or "llr", error_rate, message, output, as_json, tuning)
    else:
        levels = [level for part in ",".join(at or []).split(",") for level in _levels(part)]
        _simulate(LDPC.read(code), levels, plot, as_json, scheduler, trial | tuning)


def _levels(text: str) -> list[float]:
    """
    >>> _levels("2"), _levels("1:1.3:0.1")
    ([2.0], [1.0, 1.1, 1.2, 1.3])
    """
    try:
        if ":" not in text:
            return [float(text)]
        first, last, step = map(float, text.split(":"))
        count = math.floor(abs((last - first) / step) + 1e-9) + 1
    except (ValueError, ArithmeticError):
        raise QueryError(
            f"--at has {text!r}. Give numbers such as 1,2.5, or first:last:step such as 1:3:0.5."
        ) from None
    if count > _MOST_LEVELS:
        raise QueryError(f"--at {text} makes more than {_MOST_LEVELS:,} levels. Take a longer step.")
    return [round(first + place * math.copysign(step, last - first), 12) for place in range(count)]


def _simulate(
    code: "LDPC", levels: list[float], plot: Path | None, as_json: bool, scheduler: str | None, trial: Any
) -> None:
    if plot is not None:
        from sumprod.show.plots import error_rates
        from sumprod.show.plots.saving import axes_saved_to, check_plot_path

        check_plot_path(plot)
    with connected(scheduler) as executor, showing_progress():
        rates = code.simulate(levels, executor=executor, **trial)
    if as_json:
        about = {"length": code.length, "dimension": code.dimension, "channel": rates.channel}
        points = {"points": [point.to_dict() for point in rates], "report": rates.report.to_dict()}
        emit([to_json(about | {"shannon_limit": rates.shannon_limit} | points), "\n"])
    else:
        heading, columns, rows = rates._grid()
        lines = aligned_lines([columns, *([f"{row[0]:g}", *map(str, row[1:])] for row in rows)])
        emit(f"{line}\n" for line in [heading, *lines])
    if plot is not None:
        with axes_saved_to(plot) as axes:
            error_rates(rates, axes, title=f"({code.length}, {code.dimension}) code, {rates.report.solver}")


def _decode(
    code: "LDPC",
    path: Path,
    holds: str,
    error_rate: float | None,
    wants_messages: bool,
    output: Path | None,
    as_json: bool,
    tuning: Any,
) -> None:
    if (holds == "llr") != (error_rate is None):
        raise QueryError("--error-rate goes with --input bits or --input syndromes, and each of those needs it.")
    if holds == "syndromes" and wants_messages:
        raise QueryError("A syndrome decodes to a pattern of errors, which carries no --message.")
    if error_rate is not None and not 0 < error_rate < 1:
        raise QueryError(f"--error-rate is {error_rate}. It must be above 0 and below 1.")
    with showing_progress():
        frames = read_frames(path, code.checks if holds == "syndromes" else code.length)
        if holds == "llr":
            if frames.max(initial=0) == 1 and frames.min() == 0 and np.isin(frames, (0, 1)).all():
                raise QueryError(
                    f"{path} has only 0 and 1, so it seems to hold bits. Give --input bits and --error-rate."
                )
            result = code.decode(frames, **tuning)
        else:
            syndromes = code.syndrome(frames) if holds == "bits" else frames
            result = code.decode_syndromes(syndromes, error_rate=error_rate, **tuning)
        bits = result.bits ^ frames.astype(np.uint8) if holds == "bits" else result.bits
        bits = code.message(bits) if wants_messages else bits
    if output is not None and output.suffix.lower() == ".npy":
        with writing(output) as file:
            np.save(file, bits)
    elif output is not None:
        save(output, (f"{line}\n" for line in _lines(bits)))
    if as_json:
        frames_part = {"success": result.success.tolist(), "iterations": result.iterations.tolist()}
        bits_part = {} if output else {"bits": [line[::2] for line in _lines(bits)]}
        emit([to_json(bits_part | frames_part | {"report": result.report.to_dict()}), "\n"])
    elif output is None:
        emit(f"{line}\n" for line in _lines(bits))
    failed = np.flatnonzero(~result.success).tolist()
    if failed:
        listed = ", ".join(map(str, failed[:10])) + ", ..." * (len(failed) > 10)
        say(f"Warning: {len(failed):,} of {len(bits):,} frames did not decode. Counting from 0, they are {listed}.")
        raise typer.Exit(NOT_CONVERGED)


def _lines(bits: Any) -> Iterator[str]:
    """Each frame's bits, with spaces between them."""
    letters = np.full(max(2 * bits.shape[1] - 1, 0), ord(" "), np.uint8)
    for row in bits:
        letters[::2] = row + ord("0")
        yield letters.tobytes().decode()
