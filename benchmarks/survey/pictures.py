"""Drawings and plots. A plot is timed until it is rendered."""

import numpy as np

import sumprod as sp
from benchmarks.survey.inputs import (
    cart,
    engine,
    findings,
    matches,
    network,
    regular_code,
    seeded,
    square,
    vector_hmm,
    wandering,
)
from benchmarks.survey.rows import Area

row = Area()


def with_bars(size):
    return network(size), engine(size).marginals(findings(size))


row.on(with_bars, "`draw` with bars to SVG, nodes", 10, lambda on: sp.draw(*on, blanket="n2").to_svg())
row.on(network, "`draw` and `save` as PNG, nodes", 8, lambda net: sp.draw(net).save("net.png"))
row.on(network, "`draw` of factors to DOT, nodes", 10, lambda net: sp.draw(net, kind="factors").to_dot(), needs=100)
row.on(network, "`draw` of a junction tree, nodes", 10, lambda net: sp.draw(net, kind="junction-tree").to_svg())
row.on(square, "`draw` around one pixel, pixels", 20_000, lambda net: sp.draw(net, around=0, radius=2).to_svg())


@row("`draw` to SVG, nodes", 10, "Graphviz, from the edges")
def _(size, random):
    net, count = network(size), lambda svg: svg.count('class="edge"')
    yield lambda: sp.draw(net).to_svg(), count
    import pygraphviz

    def theirs():
        graph = pygraphviz.AGraph(directed=True)
        graph.add_edges_from(net.edges)
        return graph.draw(format="svg", prog="dot").decode()

    yield theirs, count


def plotting(make, title, usual, plot, **options):
    def render(made):
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        canvas = FigureCanvasAgg(Figure())
        plot(made, axes=canvas.figure.subplots())
        canvas.draw()

    row.on(make, title, usual, render, **options)


def posterior(size):
    return sp.infer(square(size), "bp").marginals()


def loopy(size):
    return sp.infer(square(size), "bp")


def rates(levels):
    return regular_code(24).simulate(np.linspace(0, 3, levels), max_frames=8)


plotting(posterior, "`plot.marginals`, pixels", 2_000, lambda found, axes: sp.plot.marginals(found, found, axes))
plotting(loopy, "`plot.residuals`, pixels", 1_000, lambda made, axes: sp.plot.residuals(made.steps(), axes))
plotting(loopy, "`plot.bounds`, pixels", 1_000, lambda made, axes: sp.plot.bounds(made.steps(), axes=axes))
plotting(
    lambda n: seeded().dirichlet([1, 1, 1], (n // 100, 100)),
    "`plot.beliefs`, pixels",
    50_000,
    sp.plot.beliefs,
    tiny=200,
)
plotting(lambda n: vector_hmm().smooth(seeded().normal(size=(n, 3))), "`plot.states`, steps", 2_000, sp.plot.states)
plotting(lambda n: cart().smooth(wandering(n)), "`plot.bands`, steps", 5_000, sp.plot.bands)
plotting(lambda n: sp.Skill().filter(*matches(n)), "`plot.skills`, matches", 1_000, sp.plot.skills)
plotting(rates, "`plot.error_rates`, levels", 5, sp.plot.error_rates, tiny=2)
