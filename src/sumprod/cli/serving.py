"""The command `lab`."""

import sys
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import sumprod as sp
from sumprod.cli import options
from sumprod.cli.progress import showing_progress
from sumprod.cli.terminal import emit, is_terminal, say
from sumprod.formats.storage import as_path, save

_RECORDED_ROUNDS, _RECORDED_STEPS = 100, 100_000


def lab(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", readable=False, help="A model file. Without one, the lessons.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write one run as an HTML file, and serve nothing."),
    ] = None,
    lesson: Annotated[str | None, typer.Option(metavar="NAME", help="The lesson to open or to record.")] = None,
    findings: options.Findings = None,
    method: Annotated[
        Literal["bp", "trw", "mean-field", "kikuchi", "exact"] | None, typer.Option(help="By default, bp.")
    ] = None,
    rule: Annotated[Literal["sum", "max"] | None, typer.Option(help="For bp and exact.")] = None,
    schedule: Annotated[
        Literal["parallel", "sequential", "two-passes"] | None, typer.Option(help="The two passes are exact.")
    ] = None,
    damping: options.Damping = None,
    root: Annotated[str | None, typer.Option(metavar="NAME", help="Run the two passes, from this root.")] = None,
    around: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="In a large model, the variable to draw around.")
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(metavar="N", help="With -o: the most to record. By default 100, or both passes.")
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="By default, any that is free.")] = None,
    browser: Annotated[
        bool | None, typer.Option("--browser/--no-browser", help="Open the page. By default, if this is a terminal.")
    ] = None,
) -> None:
    """Step through the messages, on a page in the browser."""
    from sumprod.lab.scenes import scene_of
    from sumprod.lab.session import Lab
    from sumprod.lab.settings import changed

    if model is not None and lesson is not None:
        raise sp.QueryError("Give a model or --lesson, not both.")
    if model is None and around:
        raise sp.QueryError("--around is for a large model, but none was given.")
    if output is None and rounds is not None:
        raise sp.QueryError("--rounds is the length of a recording, so it needs -o FILE.html.")
    if output is not None:
        options.refuse(options.given(port=port, browser=browser), "is for serving the page, and cannot go with -o")
    if root is not None:
        if method not in (None, "exact") or schedule not in (None, "two-passes"):
            raise sp.QueryError("--root is for the two passes, and cannot go with another --method or --schedule.")
        method = "exact"
    if output is not None and output.suffix.lower() not in (".html", ".htm"):
        raise sp.FileError(f"Cannot record a run as {output}. The name must end in .html.")
    with showing_progress():
        own = None if model is None else scene_of(options.graph_at(model), model.name, around or ())
        opened = Lab(own, lesson)
        scene = opened.scenes[opened.first]
        graph = scene.model(scene.settings)
        changes: dict[str, Any] = {"method": method, "rule": rule, "schedule": schedule, "damping": damping}
        changes |= {"root": None if root is None else graph.variables.find(root)}
        changes |= {"evidence": _pairs(findings, graph) if findings else None}
        scene.settings = changed(scene.settings, options.given(**changes))
        if output is not None:
            from sumprod.lab.recording import recorded

            default = _RECORDED_STEPS if scene.settings.method == "exact" else _RECORDED_ROUNDS
            save(as_path(output), [recorded(opened, default if rounds is None else rounds)])
            return
        from sumprod.lab.server import ADDRESS, listen

        server = listen(opened, port or 0)
        try:
            # Bad evidence is refused here, and the page then finds its layout made and its kernels loaded.
            opened.run({"scene": opened.first})
        except BaseException:
            server.server_close()
            raise
    _serve(server, f"http://{ADDRESS}:{server.port}/", is_terminal(sys.stdout) if browser is None else browser)


def _serve(server: Any, address: str, opens_browser: bool) -> None:
    emit([f"{address}\n"])
    say("The lab is running. Press Ctrl-C to stop it.")
    if opens_browser:
        import webbrowser

        # A browser that runs in the terminal does not return until it is closed.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    server.serve_forever()


def _pairs(findings: list[str], graph: sp.Graph) -> list[tuple[int, int]]:
    named = dict.fromkeys(options.read_finding(text, graph) for text in findings)
    return [(graph.variables.find(name), graph.states(name).index(state)) for name, state in named]
