"""The lab as a user meets it: the real command, in headless Chromium."""

import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sumprod as sp
from benchmarks.harness import data_folder, figure, print_head, print_row

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Milliseconds from a click until the page is no longer busy and has been painted.
_TIME_CLICK = """async (button) => {
    const main = document.querySelector("main"), began = performance.now();
    button.click();
    if (main.ariaBusy === "true" && button.id !== "step") {
        await new Promise((done) => new MutationObserver(() => main.ariaBusy === "false" && done())
            .observe(main, { attributes: true }));
    }
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - began;
}"""
_READY = "main[aria-busy=false]"


def responses(networks: Sequence[str] = ("alarm", "andes"), clicks: int = 10) -> None:
    """The goals on alarm are 2 s to the page, and 100 ms for a step or a click."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        raise SystemExit("This needs Chromium on PATH.")
    columns = ["Network", "Command to page, s", "Of that, in the browser, s", "Step, ms", "Click, ms", "Largest gap"]
    print_head("The lab's responses: median (worst)", columns)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        for name in networks:
            path = next(data_folder().glob(f"networks/**/{name}.bif*"))
            # The first visit fills the cache of kernels.
            _visit(browser, path, min(clicks, 3))
            print_row([name, *_visit(browser, path, clicks)])
        browser.close()


def _visit(browser: Any, path: Path, clicks: int) -> list[str]:
    """Open a model, step through it, and observe states of one sample. The gap is from the library's exact answer."""
    net = sp.read(path)
    engine, page = sp.infer(net), browser.new_page(viewport={"width": 1400, "height": 820})
    sample = {name: states[0] for name, states in engine.sample(1, seed=0).to_dict().items()}
    evidence = {name: sample[name] for name in random.Random(0).sample(list(net.variables), clicks)}
    page.set_default_timeout(300_000)
    began = time.perf_counter()
    command = [sys.executable, "-m", "sumprod", "lab", str(path), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            address, served = server.stdout.readline().strip(), time.perf_counter()
            page.goto(address)
            page.wait_for_selector(_READY)
            shown = time.perf_counter()
            steps = [_click(page, page.locator("#step")) for _ in range(min(clicks, 8))]
            groups = {name: page.get_by_role("group", name=name, exact=True) for name in evidence}
            observing = [
                _click(page, groups[name].locator("button").nth(net.states(name).index(state)))
                for name, state in evidence.items()
            ]
            exact = np.array(page.locator("#beliefs .exact").all_text_contents(), float)
        finally:
            page.close()
            server.terminate()
    gap = np.abs(exact - engine.marginals(evidence).to_numpy()).max()
    return [figure(shown - began), figure(shown - served), _spread(steps), _spread(observing), f"{gap:.4f}"]


def _click(page: Any, button: Any) -> float:
    page.wait_for_selector(_READY)
    button.scroll_into_view_if_needed()
    page.wait_for_timeout(100)
    return button.evaluate(_TIME_CLICK)


def _spread(times: list[float]) -> str:
    return f"{figure(statistics.median(times))} ({figure(max(times))})"
