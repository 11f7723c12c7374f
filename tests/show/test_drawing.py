import io
import itertools
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from matplotlib import font_manager
from PIL import Image

import sumprod as sp
from sumprod.lab.lessons import LESSONS

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = ["비가 온다", "下雨", "</script>", "$x$", "<b>", r"\N", 'say "a" \\', "it's &lt; &", r"a\nb\l", "{a|b}"]
KINDS = ["network", "moral", "factors", "junction-tree"]


@pytest.fixture
def clinic():
    return LESSONS["junction-tree"].build(smokers=0.5, travellers=0.01)


def chain_of(names):
    net = sp.BayesianNetwork()
    net.add(names[0], [names[0], "other"], table=[0.3, 0.7])
    for parent, name in itertools.pairwise(names):
        net.add(name, [name, "other"], [parent], [[0.9, 0.1], [0.2, 0.8]])
    return net


def texts(element):
    return [text.text for text in element.iter(f"{SVG}text")]


def nodes(drawing, kind="variable"):
    """Each node's element, by its first line."""
    root = ElementTree.fromstring(drawing.to_svg())
    return {(texts(each) or [each.get("data-key")])[0]: each for each in root.findall(f"{SVG}g[@class='{kind}']")}


def part(node, role):
    return node.find(f"*[@class='{role}']")


def thick(drawing):
    return {name for name, node in nodes(drawing).items() if float(part(node, "rim").get("stroke-width")) > 2}


def centre(node):
    return tuple(map(float, node.get("transform").removeprefix("translate(")[:-1].split()))


def dot_edges(drawing):
    graph = pygraphviz.AGraph(string=drawing.to_dot())
    return {(tail.attr["label"], head.attr["label"]) for tail, head in graph.edges()}


def assert_tidy(drawing):
    _, centres, sizes, routes, extent = placed = drawing._placed
    touches = (np.abs(centres[:, None] - centres) < (sizes[:, None] + sizes) / 2 - 0.5).all(axis=2)
    assert touches.sum() == len(centres)
    assert (centres - sizes / 2 > -1).all() and (centres + sizes / 2 < np.add(extent, 1)).all()
    for edge, route in zip(placed.diagram.edges, routes, strict=True):
        for node, point in ((edge.tail, route[0]), (edge.head, route[-1])):
            assert (np.abs(point - centres[node]) < sizes[node] / 2 + 3).all()


def test_each_kind_has_the_edges_of_its_graph(clinic):
    assert dot_edges(sp.draw(clinic)) == set(clinic.edges)
    assert sp.draw(clinic).to_svg().count('class="arrow"') == 8
    moral = sp.draw(clinic, kind="moral")
    assert set(map(frozenset, dot_edges(moral))) == {
        *map(frozenset, [*clinic.edges, ("tub", "lung"), ("bronc", "either")])
    }
    assert 'class="arrow"' not in moral.to_svg()
    factors = sp.draw(clinic, kind="factors")
    assert (len(nodes(factors)), len(nodes(factors, "factor")), factors.to_svg().count("<polyline")) == (8, 8, 16)
    tree = sp.draw(clinic, kind="junction-tree")
    assert set(nodes(tree, "clique")) == {", ".join(clique) for clique in sp.structure.junction_tree(clinic).cliques}
    assert len(nodes(tree, "separator")) == 5


def test_bars_have_the_published_posterior_and_evidence_is_marked(clinic):
    drawn = nodes(sp.draw(clinic, sp.infer(clinic).marginals({"xray": "yes", "dysp": "yes"})))
    assert texts(drawn["lung"]) == ["lung", "no", "0.379", "yes", "0.621"]
    row = drawn["lung"].findall(f"{SVG}g")[1]
    assert float(part(row, "bar").get("width")) / float(part(row, "track").get("width")) == pytest.approx(
        0.621, abs=2e-3
    )
    assert {name for name, node in drawn.items() if "given" in texts(node)} == {"xray", "dysp"}
    assert texts(nodes(sp.draw(clinic, evidence={"xray": "YES"}))["xray"]) == ["xray", "= yes"]


def test_only_targets_get_bars_and_many_states_share_one():
    graph = sp.FactorGraph()
    _ = graph.add_variable("a", 20), graph.add_variable("b", 2), graph.add_factor(["a"], table=np.arange(20.0))
    drawn = nodes(sp.draw(graph, sp.infer(graph).marginals(targets=["a"])))
    assert texts(drawn["b"]) == ["b"]
    assert texts(drawn["a"])[-4:] == ["19", "0.100", "13 others", f"{78 / 190:.3f}"]


def test_a_blanket_and_a_path(clinic):
    assert thick(sp.draw(clinic, blanket="lung")) == {"lung", "smoke", "either", "tub"}
    shut = sp.draw(clinic, path=("asia", "smoke"))
    assert "No path is open" in shut.notes[0] and "marked" not in shut.to_svg()
    for finding in ("yes", {"no": 0.2, "yes": 0.9}):
        opened = sp.draw(clinic, path=("asia", "smoke"), evidence={"xray": finding})
        assert thick(opened) == {"asia", "tub", "either", "lung", "smoke"}
        assert opened.to_svg().count("edge marked") == 4
    assert sp.draw(clinic, kind="factors", path=("asia", "either")).to_svg().count("edge marked") == 4


def test_a_path_is_never_judged_without_the_posteriors_evidence(clinic):
    evidence, ends = {"xray": "yes"}, ("asia", "smoke")
    posterior = sp.infer(clinic, "bp").marginals(evidence)
    with pytest.raises(sp.QueryError, match="does not keep"):
        sp.draw(clinic, next(sp.infer(clinic, "bp").steps(evidence)).beliefs, path=ends)
    assert "an open path" in sp.draw(clinic, posterior, path=ends).notes[0]
    assert "No path" in sp.draw(clinic, sp.infer(clinic, "bp").marginals(), path=ends).notes[0]
    with pytest.raises(sp.QueryError, match="'xray' = 'no', but the posterior gives that 0"):
        sp.draw(clinic, posterior, evidence={"xray": "no"})


def test_an_exact_posterior_brings_its_evidence_past_a_wide_factor():
    graph = sp.FactorGraph()
    bits = graph.add_variables("b", shape=30, states=2)
    graph.add_factor(bits, kind=sp.factors.Parity())
    drawn = nodes(sp.draw(graph, sp.infer(graph).marginals({"b[3]": 1})))
    assert [name for name, node in drawn.items() if "given" in texts(node)] == ["b[3]"]


def test_bars_that_did_not_converge_say_so():
    graph = LESSONS["frustration"].build(coupling=-0.9, field=0.4)
    step = next(iter(sp.infer(graph, "bp").steps()))
    assert "bp did not converge" in sp.draw(graph, step.beliefs).to_svg()


@pytest.mark.parametrize("seed", range(8))
def test_no_nodes_overlap(seed):
    generator, graph = np.random.default_rng(seed), sp.FactorGraph()
    for number in range(14):
        graph.add_variable("n" * generator.integers(1, 14) + str(number), 2)
        if seed % 2:
            graph.set_info(number, position=generator.integers(0, 5, 2))
    for width in generator.integers(1, 4, 16):
        graph.add_factor(generator.choice(14, width, replace=False), table=np.ones((2,) * width))
    for kind in KINDS[1:]:
        assert_tidy(sp.draw(graph, None if kind == "junction-tree" else sp.infer(graph).marginals(), kind=kind))


@pytest.mark.parametrize("kind", KINDS)
def test_alarm_is_tidy(data, kind):
    assert_tidy(sp.draw(sp.read(next(data.glob("networks/**/alarm.bif*"))), kind=kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [0, 1, 3])
def test_models_with_no_edges(kind, count):
    graph = sp.FactorGraph()
    for number in range(count):
        graph.add_variable(number, 1 + number)
    drawing = sp.draw(graph, kind=kind)
    assert sorted(texts(ElementTree.fromstring(drawing.to_svg()))) == list(graph.variables)
    assert Image.open(io.BytesIO(drawing.to_png())).width > 0


def test_own_positions_are_kept_only_if_all_have_one():
    net = chain_of(["a", "b", "c"])
    net.set_info("a", position=(900, 500))
    net.set_info("b", position=(100, 500))
    assert centre(nodes(sp.draw(net))["a"])[1] < centre(nodes(sp.draw(net))["b"])[1]
    net.set_info("c", position=(100, 100))
    a, b, c = (np.array(centre(node)) for node in nodes(sp.draw(net)).values())
    assert [*(a - b), *(b - c)] == pytest.approx(np.array([2, 0, 0, 1]) * (b - c)[1], abs=0.3) and b[1] > c[1]


def test_a_large_model_is_drawn_in_part_and_says_so():
    graph = sp.FactorGraph()
    graph.add_factors(sp.grid_edges(graph.add_variables("p", (300, 300), 2)), sp.factors.Potts(1))
    drawing = sp.draw(graph, around="p[5,7]", radius=1)
    drawn = nodes(drawing)
    assert set(drawn) == {"p[5,7]", "p[4,7]", "p[6,7]", "p[5,6]", "p[5,8]"}
    assert [name for name, node in drawn.items() if not part(node, "rim").get("stroke-dasharray")] == ["p[5,7]"]
    assert "Showing 5 of 90,000 variables, around p[5,7]" in drawing.to_svg() and "Showing 5" in drawing.to_dot()
    assert len(nodes(sp.draw(graph, kind="moral"))) == 100
    long = chain_of([f"v{number}" for number in range(40)])
    assert sp.draw(long, kind="junction-tree", max_variables=5).notes[0].startswith("Showing 5 of 39 cliques")


def test_names_show_as_typed_in_svg_and_through_graphviz():
    net = chain_of(AWKWARD)
    assert list(nodes(sp.draw(net))) == AWKWARD
    assert [texts(node)[1] for node in nodes(sp.draw(net, sp.infer(net).marginals())).values()] == AWKWARD
    rendered = pygraphviz.AGraph(string=sp.draw(net).to_dot()).draw(format="svg", prog="dot")
    assert sorted(texts(ElementTree.fromstring(rendered))) == sorted(AWKWARD)


def test_control_characters_are_spelled_out():
    assert list(nodes(sp.draw(chain_of(["a\x07", "b\nc"])))) == [r"a\x07", r"b\nc"]


def test_a_png_has_real_glyphs():
    def picture(name):
        return Image.open(io.BytesIO(sp.draw(chain_of([name])).to_png())).tobytes()

    try:
        pictures = {picture(name) for name in ("비", "눈", "雨", "雪")}
    except sp.QueryError:
        if os.environ.get("SUMPROD_FULL_TESTS"):
            raise
        pytest.skip("No font for Korean and Chinese is installed")
    # Boxes would all look alike.
    assert len(pictures) == 4


def test_a_missing_glyph_is_named_and_the_old_file_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    (tmp_path / "a.png").write_text("old")
    with pytest.raises(sp.QueryError, match="No installed font has '비'"):
        sp.draw(chain_of(["비 ß λ"])).save(tmp_path / "a.png")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving(clinic, tmp_path):
    drawing = sp.draw(clinic)
    for name in ("a.SVG", "a.png", "a.dot"):
        drawing.save(tmp_path / name)
    assert (tmp_path / "a.SVG").read_text() == drawing._repr_svg_()
    assert (tmp_path / "a.dot").read_text() == drawing.to_dot()
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.width == 2 * int(ElementTree.fromstring(drawing.to_svg()).get("width"))
    with pytest.raises(sp.FileError, match=r"\.svg, \.png, \.dot"):
        drawing.save(tmp_path / "a.pdf")


def test_another_process_draws_the_same(clinic, tmp_path):
    sp.write(clinic, tmp_path / "clinic.bif")
    command = [sys.executable, "-m", "sumprod", "draw", tmp_path / "clinic.bif", "--kind", "moral"]
    assert (
        subprocess.run(command, capture_output=True, check=True).stdout.decode()
        == sp.draw(clinic, kind="moral").to_svg()
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "tree"}, "'junction-tree'"),
        ({"around": "lunk"}, "lunk"),
        ({"radius": 1}, "around"),
        ({"max_variables": 10**6}, "at most 1,000"),
        ({"path": "asia"}, "a pair"),
        ({"path": ("asia", "tub"), "blanket": "tub"}, "not both"),
        ({"evidence": [{}, {}]}, "batch"),
        ({"posterior": {"asia": 1}}, "what marginals gave"),
        ({"kind": "junction-tree", "blanket": "tub"}, "no place"),
    ],
)
def test_refusals(clinic, options, words):
    with pytest.raises(sp.SumprodError, match=words):
        sp.draw(clinic, **options)


def test_a_posterior_must_be_one_case_of_this_model(clinic):
    with pytest.raises(sp.QueryError, match="other variables"):
        sp.draw(clinic, sp.infer(chain_of(["a"])).marginals())
    with pytest.raises(sp.QueryError, match="batch"):
        sp.draw(clinic, sp.infer(clinic).marginals([{}, {}]))
