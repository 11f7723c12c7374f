import base64
import re
import socket

import numpy as np
import pytest

import sumprod as sp
from sumprod.lab import runs
from sumprod.lab.lessons import LESSONS
from sumprod.lab.scenes import scene_of
from sumprod.lab.server import application, listen, page_files
from sumprod.lab.session import Lab
from sumprod.lab.settings import ABILITIES
from sumprod.runtime import progress


@pytest.fixture(scope="module")
def client():
    return application(Lab()).test_client()


def unpacked(text):
    return np.frombuffer(base64.b64decode(text), "<f8")


def run(client, scene, rounds=30, **settings):
    reply = client.post("/api/run", json={"scene": scene, "rounds": rounds, "settings": settings})
    assert reply.status_code == 200, reply.json
    return reply.json | {"beliefs": unpacked(reply.json["beliefs"]).reshape(len(reply.json["freeEnergies"]), -1)}


def test_the_chain_follows_its_closed_form(client):
    reply = run(client, "chain", parameters={"coupling": -0.5, "field": 1.2})
    exact = (1 + np.tanh(1.2) * np.tanh(-0.5) ** np.arange(4)) / 2
    for done, beliefs in enumerate(reply["beliefs"]):
        assert beliefs[1::2] == pytest.approx(np.where(np.arange(4) <= done, exact, 0.5))
    assert reply["exact"]["freeEnergy"] == pytest.approx(-np.log(2 * np.cosh(1.2) * (2 * np.cosh(0.5)) ** 3))


def test_each_lesson_shows_what_its_text_says(client):
    burglary = [
        run(client, "explaining-away", evidence=evidence)["beliefs"][-1, 1]
        for evidence in ([[2, 1]], [[2, 1], [3, 1]], [[3, 1]])
    ]
    assert burglary[0] > 0.5 > 0.1 > burglary[1] > burglary[2] == pytest.approx(0.05)

    assert list(run(client, "best")["extras"]["facts"].values()) == [
        "sun, bus: probability 0.020",
        "sun, walk: probability 0.380",
    ]
    assert run(client, "best", rule="max")["beliefs"][-1, 3:].argmax() == 0

    swinging, damped = run(client, "frustration", 60), run(client, "frustration", 200, damping=0.5)
    assert abs(swinging["beliefs"][-1, 2] - swinging["beliefs"][-2, 2]) > 0.9
    assert damped["ending"] == "converged" and damped["errors"][-1] > 0.01

    tree = run(client, "junction-tree")
    assert tree["ending"] == "finished" and tree["beliefs"][-1, 7] == pytest.approx(0.621, abs=5e-4)
    assert run(client, "junction-tree", method="bp")["errors"][-1] > 1e-3

    sent = [0, 1, 1, 0, 0, 1, 1]
    assert run(client, "code")["beliefs"][-1, 1::2].round().tolist() == sent
    assert (run(client, "code", parameters={"flipped": 7})["beliefs"][1, 1::2].round() != sent)[:6].any()

    picture = run(client, "picture", 8)
    clean, noisy = (np.ravel(picture["extras"]["pictures"][name]) for name in ("Clean", "Noisy"))
    assert (clean != noisy).sum() > 4 and (picture["beliefs"][-1, 1::2].round() == clean).all()


@pytest.mark.parametrize("method", ABILITIES)
@pytest.mark.parametrize("scene", [name for name in LESSONS if name != "picture"])
def test_every_method_runs_on_the_lessons(client, scene, method):
    for rule in ABILITIES[method]["rules"]:
        reply = run(client, scene, 60 if method == "exact" else 3, method=method, rule=rule)
        assert np.isfinite(reply["beliefs"]).all()
        assert method != "exact" or reply["errors"][-1] < 1e-9


def test_the_work_of_a_request_is_bounded(client, monkeypatch):
    monkeypatch.setattr(runs, "MOST_ROUNDS", 12)
    assert run(client, "frustration", 11)["ending"] == ""
    for rounds in (12, 10**15):
        reply = run(client, "frustration", rounds)
        assert (len(reply["beliefs"]), reply["ending"]) == (13, "limit")


def test_impossible_evidence(client):
    reply = client.post("/api/run", json={"scene": "junction-tree", "settings": {"evidence": [[3, 1], [5, 0]]}})
    assert reply.status_code == 422 and "lung=yes, either=no has probability zero" in reply.json["error"]


@pytest.mark.parametrize(
    "settings",
    [
        [],
        {"colour": 1},
        {"method": ["bp"]},
        {"method": "trw", "rule": "max"},
        {"method": "exact", "damping": 0.5},
        {"schedule": {}},
        {"damping": 1},
        {"damping": float("nan")},
        {"damping": 10**400},
        {"root": 4},
        {"root": -1},
        {"evidence": {"s1": "up"}},
        {"evidence": [[0, 2]]},
        {"evidence": [[10**15, 0]]},
        {"evidence": [[0, 0], [0, 1]]},
        {"parameters": {"coupling": 1e9}},
        {"parameters": {"coupling": [1]}},
        {"parameters": {"size": 1}},
    ],
)
def test_bad_settings_get_a_message(client, settings):
    reply = client.post("/api/run", json={"scene": "chain", "settings": settings})
    assert reply.status_code == 422 and reply.json["error"]


def test_bad_bodies(client):
    def status(body, kind="application/json"):
        return client.post("/api/run", data=body, content_type=kind).status_code

    assert [status("{"), status("[]"), status("[" * 50_000), status(" " * 200_000)] == [422, 422, 422, 413]
    assert status('{"scene": "chain"}', "text/plain") == 415
    assert status('{"scene": "examples/greenhouse.bif"}') == 422


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example:8000", "Origin": "http://127.0.0.1.other.example:8000"}, 403),
        ({"Host": "127.0.0.1:8000", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8001"}, 403),
        ({"Host": "127.0.0.1:8000", "Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins(client, headers, status):
    for reply in (
        client.get("/", headers=headers),
        client.get("/api/scenes", headers=headers),
        client.post("/api/run", json={"scene": "chain"}, headers=headers),
    ):
        assert reply.status_code == status
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/server.py", "/../server.py", "/..%2fserver.py", "/page/main.js", "/static/main.js"])
def test_only_the_pages_files_are_served(client, path):
    assert client.get(path).status_code == 404


def test_the_page_names_no_other_site():
    found = {address for text in page_files().values() for address in re.findall(r"https?://[\w./]+", text)}
    assert found == {"http://www.w3.org/2000/svg"}


def test_it_listens_on_loopback_and_says_if_the_port_is_taken():
    server = listen(Lab())
    try:
        assert server.socket.getsockname() == ("127.0.0.1", server.port) and server.socket.family == socket.AF_INET
        with pytest.raises(sp.QueryError, match=f"Cannot listen on port {server.port}"):
            listen(Lab(), server.port)
    finally:
        server.server_close()


def test_compiling_is_explained(monkeypatch):
    client = application(Lab()).test_client()

    def compiling(*_):
        progress.report(progress.COMPILING)
        return {"activity": client.get("/api/activity").json}

    monkeypatch.setattr("sumprod.lab.session.run_of", compiling)
    assert "Compiling" in client.post("/api/run", json={"scene": "chain"}).json["activity"]
    assert client.get("/api/activity").json == ""


def grid_of(side):
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("p", (side, side), 2)), sp.factors.Potts(0.3))
    return graph


def test_a_large_model_runs_whole_with_no_exact_answer_and_is_drawn_in_part():
    scene = scene_of(grid_of(30), "grid", ["p[3,3]"])
    scene.window = scene.window._replace(most=13)
    lab = Lab(scene)
    reply = lab.run({"scene": "model", "rounds": 2})
    assert reply["exact"] is None and unpacked(reply["beliefs"]).size == len(reply["freeEnergies"]) * 1800
    assert reply["view"]["notes"][0].startswith("Showing 13 of 900 variables, around p[3,3]")
    with pytest.raises(sp.TooLargeError, match="too many to step through"):
        lab.run({"scene": "model", "settings": {"method": "exact"}})
    with pytest.raises(sp.TooLargeError, match="at most 5,000"):
        scene_of(grid_of(100), "grid")


def test_a_wide_factor_runs_as_it_is():
    graph = sp.FactorGraph()
    bits = graph.add_variables("b", 40, 2)
    _ = graph.add_factor(bits, kind=sp.factors.Parity()), graph.add_factors(bits.reshape(-1, 1), table=[0.98, 0.02])
    lab = Lab(scene_of(graph, "parity"))
    assert lab.run({"scene": "model"})["errors"][-1] < 1e-9
    with pytest.raises(sp.QueryError, match="hidden variables"):
        lab.run({"scene": "model", "settings": {"method": "exact"}})
