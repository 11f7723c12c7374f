"""The command `denoise`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.printing import exit_unless_converged
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import emit


def denoise(
    picture: Annotated[Path, typer.Argument(metavar="PICTURE", readable=False, help="Binary, grey or colour.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the clean picture.")],
    uncertainty: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a map that is brighter where a pixel is in doubt.")
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(metavar="X", help="Binary: the share of flipped pixels. Grey: the noise's standard deviation."),
    ] = None,
    smoothness: Annotated[float | None, typer.Option(metavar="X", help="What neighbours pay to differ.")] = None,
    levels: Annotated[
        int | None, typer.Option(metavar="N", help="Grey: the most levels. By default 64, or more for faint noise.")
    ] = None,
    gap: Annotated[
        float | None, typer.Option(metavar="X", help="Stop within this share of the bound. By default, 0.0001.")
    ] = None,
    max_iterations: options.MaxIterations = None,
    max_memory: options.MaxMemory = None,
) -> None:
    """Remove the noise from a picture."""
    from sumprod.formats.pictures import Picture, check_format, format_for, read_picture, write_picture

    format_for(output)
    if uncertainty is not None:
        format_for(uncertainty)
        if uncertainty.resolve() in (output.resolve(), picture.resolve()):
            raise sp.QueryError(f"The map of uncertainty would overwrite {uncertainty}. Give it a name of its own.")
    given: dict[str, Any] = {"noise": noise, "smoothness": smoothness, "levels": levels, "gap": gap}
    given |= {"max_iterations": max_iterations, "max_memory": max_memory}
    with showing_progress():
        noisy = read_picture(picture)
        check_format(noisy, output)
        found = sp.images.denoise(noisy.values, **{name: value for name, value in given.items() if value is not None})
        reports = [found.report]
        if uncertainty is not None:
            doubts = np.atleast_3d(found.uncertainty).max(axis=2)
            write_picture(Picture(np.rint(255 * doubts).astype(np.uint8)), uncertainty)
            reports.append(found.uncertainty.report)
        # Last, since it may replace the input, and a command that fails must be safe to run again.
        write_picture(noisy._replace(values=found.picture), output)
    emit([f"energy = {found.energy:.9g}, bound = {found.bound:.9g} ({found.report.iterations:,} iterations)\n"])
    for report in reports:
        exit_unless_converged(report)
