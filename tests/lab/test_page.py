"""The page, in one headless Chromium."""

import contextlib
import os
import shutil
import threading

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import sumprod as sp
from sumprod.cli.app import run
from sumprod.lab.lessons import LESSONS
from sumprod.lab.scenes import scene_of
from sumprod.lab.server import listen
from sumprod.lab.session import Lab

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
NAMES = ["비가 온다", "下雨", "</script><b>x", "$x$ $& <!--", '\\N "q" &lt;']


def awkward_model():
    net = sp.BayesianNetwork()
    for number, name in enumerate(NAMES):
        parents = NAMES[max(number - 1, 0) : number]
        net.add(name, [name, "other"], parents, [[0.9, 0.1], [0.2, 0.8]] if parents else [0.3, 0.7])
    return net


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("SUMPROD_FULL_TESTS") else pytest.skip)("No Chromium is on PATH")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=path, args=FLAGS)) as opened,
    ):
        yield opened.new_context(viewport={"width": 1400, "height": 820})


@contextlib.contextmanager
def serving(lab):
    server = listen(lab)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()
        thread.join()


@pytest.fixture(scope="module")
def address():
    with serving(Lab(scene_of(awkward_model(), NAMES[2]), "chain")) as address:
        yield address


@pytest.fixture
def blank(browser):
    """A page that must end with no script error and no breach of its policy."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda entry: entry.type == "error" and "422" not in entry.text and faults.append(entry.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(blank, address):
    blank.goto(address)
    return settled(blank)


def settled(page):
    page.wait_for_selector("main[aria-busy=false]")
    return page


def opened(page, scene):
    page.click(f"nav button[value={scene}]")
    return settled(page)


def column(page, name="belief"):
    return page.locator(f"#beliefs .{name}").all_text_contents()


def state(page, variable, position):
    return page.get_by_role("group", name=variable, exact=True).locator("button").nth(position)


def test_the_chain_lesson(page):
    exact = ["0.802", "0.730", "0.675", "0.633"]
    assert (column(page)[1::2], page.inner_text("#error")) == (["0.802", "0.730", "0.500", "0.500"], "0.175")
    assert page.locator("#stage .value").all_text_contents() == column(page)
    page.dblclick("#step")
    assert column(page)[1::2] == column(page, "exact")[1::2] == exact
    assert (page.inner_text("#position"), page.inner_text("#error")) == ("Round 3", "0.000")
    page.click("#back")
    assert column(page)[1::2] == [*exact[:3], "0.500"]
    page.click("#reset")
    assert column(page)[1::2] == ["0.802", "0.500", "0.500", "0.500"]
    page.get_by_label("Rounds").fill("3")
    page.get_by_label("Coupling").fill("-0.5")
    assert column(settled(page))[3] == f"{(1 - np.tanh(0.5) * np.tanh(0.7)) / 2:.3f}"


def test_playing_moves_the_messages_and_stops_at_the_end(page):
    page.evaluate("""() => {
        window.places = new Set();
        const token = document.querySelector('[data-message="3"]');
        new MutationObserver(() => places.add(token.getAttribute("transform"))).observe(token, {attributes: true});
    }""")
    page.click("#play")
    expect(page.locator("#position")).to_have_text("Round 4 · converged", timeout=60_000)
    assert page.inner_text("#play") == "Play" and page.evaluate("places.size") > 2


def test_a_message_shows_its_value_and_its_inputs(page):
    page.click('[data-message="3"]')
    assert page.locator("#message option:checked").inner_text() == "J12(s1, s2) → s2"
    assert page.inner_text("#inspector .title") == "J12(s1, s2) → s2"
    assert page.locator("#inspector .state").all_text_contents() == ["down0.270", "up0.730"]
    assert page.locator("#inspector button").all_text_contents() == [
        "s1 → J12(s1, s2) (round 0)down: 0.198 · up: 0.802"
    ]
    page.click("#inspector button")
    assert page.locator("#inspector button b").all_text_contents() == ["h(s1) → s1"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"schedule": "sequential", "damping": 0.3},
        {"rule": "max", "schedule": "sequential"},
        {"method": "mean-field"},
    ],
)
def test_each_factors_message_follows_from_the_inputs_that_are_shown(page, settings):
    shown = page.evaluate(
        """async (settings) => {
            const [{ Run }, { fetchRun, fetchScenes }] = [await import("./run.js"), await import("./source.js")];
            const scene = (await fetchScenes()).scenes.find(({ name }) => name === "frustration");
            const reply = await fetchRun({ scene: scene.name, settings, rounds: 3 });
            const run = new Run(scene, reply.view, reply);
            const values = ({ message, frame }) => [...run.message(message, frame).values];
            return [1, 3].flatMap((frame) => Array.from({ length: 12 }, (_, link) => 2 * link + 1).map(
                (message) => [values({ message, frame }), run.inputs(message, frame).map(values)]));
        }""",
        settings,
    )
    logs, damping = -0.9 * np.array([[1, -1], [-1, 1]]), settings.get("damping", 0)
    for value, (cavity, *old) in shown:
        terms = np.exp(logs) * cavity
        made = np.exp(logs @ cavity) if "method" in settings else terms.max(1) if "rule" in settings else terms.sum(1)
        assert value == pytest.approx((1 - damping) * made / made.sum() + damping * np.sum(old, axis=0))


def test_evidence_by_click_in_the_list_and_in_the_graph(page):
    before = column(opened(page, "explaining-away"))
    page.locator('#stage [data-key="v3"] .row').nth(1).click()
    assert (before[1], column(settled(page))[1]) == ("0.578", "0.079")
    assert state(page, "radio report", 1).get_attribute("aria-pressed") == "true"
    state(page, "radio report", 1).click()
    assert column(settled(page)) == before
    page.click("#clear")
    assert column(settled(page))[1] == "0.050"


def test_impossible_evidence_shows_a_message_and_keeps_the_state(page):
    state(opened(page, "junction-tree"), "lung", 1).click()
    before = column(settled(page)), page.inner_text("#position")
    state(page, "either", 0).click()
    assert "impossible" in settled(page).inner_text("#problem")
    assert (column(page), page.inner_text("#position")) == before
    state(page, "asia", 1).click()
    assert settled(page).is_hidden("#problem") and page.locator("[aria-pressed=true]").count() == 4


def test_the_engines_settings(page):
    page.select_option("#schedule", "two-passes")
    settled(page).select_option("#root", label="s4")
    assert settled(page).input_value("#method") == "exact"
    page.get_by_label("Steps").fill("7")
    assert page.inner_text("#position") == "Message 7 of 14 · collect"
    assert page.locator("#message option:checked").inner_text() == "J34(s3, s4) → s4" and column(page)[7] == "0.633"
    page.select_option("#rule", "max")
    assert settled(page).locator(".best .label").all_text_contents() == ["up"] * 4
    for method in ("trw", "mean-field", "kikuchi", "bp"):
        page.select_option("#method", method)
        assert settled(page).is_hidden("#problem") and page.input_value("#rule") == "sum"


def test_rounds_are_fetched_ahead_and_damping_settles_the_loop(page):
    opened(page, "frustration")
    asked = []
    page.on("request", lambda request: request.url.endswith("/run") and asked.append(request))
    page.get_by_label("Rounds").fill("20")
    for _ in range(12):
        page.keyboard.press("ArrowRight")
        settled(page)
    assert page.inner_text("#position") == "Round 32" and len(asked) == 1
    page.get_by_label("Damping").fill("0.5")
    before = column(settled(page))
    page.click("#step")
    assert np.array(column(page), float) == pytest.approx(np.array(before, float), abs=0.005)


def test_the_slider_keeps_its_place_as_the_words_beside_it_change(page):
    slider, boxes = opened(page, "junction-tree").get_by_label("Steps"), []
    for step in ("0", "6", "10"):
        slider.fill(step)
        boxes.append(slider.bounding_box())
    assert boxes == boxes[:1] * 3


def test_the_slider_spans_both_passes_before_they_are_fetched(blank):
    graph = sp.FactorGraph()
    x = graph.add_variables("x", shape=20, states=2)
    graph.add_factors(np.column_stack([x[:-1], x[1:]]), table=[[9.0, 1], [2, 8]])
    with serving(Lab(scene_of(graph, "chain"))) as address:
        blank.goto(address)
        settled(blank).select_option("#method", "exact")
        settled(blank).get_by_label("Steps").fill("76")
        assert settled(blank).inner_text("#position") == "Message 76 of 76 · done"
        chances = 1 / 3 + 0.7 ** np.arange(20) / 6
        assert np.array(column(blank)[1::2], float) == pytest.approx(chances, abs=5.1e-4)


def test_the_keyboard_alone(page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reached {selector}")

    for key, position in [("ArrowRight", "Round 2"), ("Home", "Round 0"), ("ArrowLeft", "Round 0")]:
        page.keyboard.press(key)
        assert page.inner_text("#position") == position
    tab_to("#slider-field")
    page.keyboard.press("ArrowRight")
    assert (settled(page).inner_text("#value-field"), page.inner_text("#position")) == ("0.75", "Round 0")
    tab_to("#message")
    page.keyboard.press("ArrowDown")
    assert page.locator("#inspector .state").count() == 2
    tab_to("button.state")
    page.keyboard.press("Enter")
    assert column(settled(page))[0] == "1.000" and page.locator("button.state:focus[aria-pressed=true]").count()


def test_every_lesson_opens_with_no_text_outside_its_node(page):
    for name in ["model", *LESSONS]:
        assert opened(page, name).is_hidden("#problem")
        assert page.locator("#sliders input").count() == (name != "model" and len(LESSONS[name].sliders))
        assert not page.evaluate("""() => [...document.querySelectorAll("#stage [data-key] text")].filter((text) => {
            const [inner, outer] = [text.getBBox(), text.closest("[data-key]").querySelector(".body").getBBox()];
            return inner.x < outer.x || inner.x + inner.width > outer.x + outer.width;
        }).map((text) => text.textContent)""")


def assert_names_are_as_typed(page):
    for selector in ("#beliefs h3", "#stage .variable > .name", "#root option"):
        assert page.locator(selector).all_text_contents() == NAMES
    assert page.locator("#beliefs .label").all_text_contents()[::2] == NAMES


def test_names_show_as_typed(page):
    assert_names_are_as_typed(opened(page, "model"))
    assert page.inner_text("#title") == NAMES[2]


def test_a_recording_works_with_no_server(blank, tmp_path):
    sp.write(awkward_model(), tmp_path / "net.sumprod")
    assert run(["lab", str(tmp_path / "net.sumprod"), "-e", "下雨=other", "-o", str(tmp_path / "run.html")]) == 0
    asked = []
    blank.on("request", lambda request: asked.append(request.url))
    blank.goto((tmp_path / "run.html").as_uri())
    assert_names_are_as_typed(settled(blank))
    blank.get_by_label("Rounds").fill("3")
    assert column(blank) == column(blank, "exact") and column(blank)[0] == f"{0.03 / 0.59:.3f}"
    blank.select_option("#message", "5")
    assert blank.locator("#inspector button").count() == 1 and blank.is_disabled("#method")
    assert asked == [(tmp_path / "run.html").as_uri()]


def test_andes(blank, data):
    net = sp.read(next(data.glob("networks/**/andes.bif*")))
    with serving(Lab(scene_of(net, "andes"))) as address:
        blank.goto(address)
        name = net.variables[200]
        state(settled(blank), name, 1).click()
        exact = sp.infer(net).marginals({name: net.states(name)[1]}).to_numpy()
        assert np.array(column(settled(blank), "exact"), float) == pytest.approx(exact, abs=5.1e-4)
        assert blank.locator("#stage .variable").count() == 223
