import io

import numpy as np
import pytest
from loopy_models import ising
from matplotlib.figure import Figure

import sumprod as sp

AWKWARD = ["$x$ and $\\y", "_hidden", "한국어", "中文</script>"]


@pytest.fixture
def axes():
    return Figure().subplots()


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_marginals_lie_against_the_exact_ones(axes):
    graph = ising((3, 3))[0]
    exact, loopy = sp.infer(graph).marginals(), sp.infer(graph, "bp").marginals()
    sp.plot.marginals(loopy, exact, axes)
    np.testing.assert_array_equal(axes.lines[-1].get_xydata().T, [exact.to_numpy(), loopy.to_numpy()])
    assert legend_of(axes) == [f"bp: largest error {np.abs(exact.to_numpy() - loopy.to_numpy()).max():.2g}"]
    with pytest.raises(sp.QueryError, match="other targets"):
        sp.plot.marginals(sp.infer(graph).marginals(targets=[0]), sp.infer(graph).marginals(targets=[1]), axes)


def test_bounds_lie_on_their_sides_and_residuals_fall(axes):
    graph = ising((3, 3))[0]
    exact = sp.infer(graph).log_z()
    sp.plot.bounds({name: sp.infer(graph, name).steps() for name in ("trw", "mean-field")}, exact, axes)
    assert legend_of(axes) == ["trw (upper bound)", "mean-field (lower bound)", "exact"]
    assert axes.lines[1].get_ydata().max() < exact < axes.lines[0].get_ydata().min()
    line = sp.plot.residuals(sp.infer(graph, "bp").steps(), Figure().subplots()).lines[0]
    assert line.get_ydata()[-1] == pytest.approx(sp.infer(graph, "bp").marginals().report.residual, rel=1e-3)
    for wrong in (sp.infer(graph).steps(), sp.infer(graph, "bp")):
        with pytest.raises(sp.QueryError, match="iterates"):
            sp.plot.residuals(wrong, axes)


@pytest.mark.parametrize(
    ("show", "expected"), [(None, [1, 0]), (2, [0.25, 0]), ("mean", [1, 0]), ("entropy", [1.5 * np.log(2), 0])]
)
def test_beliefs(show, expected, axes):
    sp.plot.beliefs([[[0.25, 0.5, 0.25], [1, 0, 0]]], show, axes)
    np.testing.assert_allclose(axes.images[0].get_array(), [expected])


def test_a_band_holds_the_interval(axes):
    smoothed = sp.StateSpace(transition=1, process_cov=1, observation=1, observation_cov=1).smooth([1.0, np.nan, 4.0])
    sp.plot.bands(smoothed, axes=axes, probability=0.5, time=[2, 3, 5])
    corners = axes.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(
        np.unique(corners[corners[:, 0] == 3, 1]), [each[1, 0] for each in smoothed.interval(0.5)]
    )
    with pytest.raises(sp.QueryError, match="3 steps"):
        sp.plot.bands(smoothed, axes=axes, readings=[1, 2])


def test_names_show_as_typed():
    """A missing glyph would warn, and bad mathematics would raise."""
    figure = Figure()
    left, right = figure.subplots(1, 2)
    hmm = sp.HMM(np.full(4, 0.25), np.eye(4), sp.emissions.Poisson([1, 2, 3, 4]), states=AWKWARD)
    sp.plot.states(hmm.smooth([1, 2, 3]), left)
    ratings = sp.Skill().filter(AWKWARD[:2], AWKWARD[2:], [1, -1])
    sp.plot.skills(ratings, AWKWARD, right)
    figure.savefig(io.BytesIO(), format="png")
    assert [label.get_text() for label in left.get_yticklabels()] == legend_of(right) == AWKWARD
    np.testing.assert_array_equal(left.images[0].get_array(), hmm.smooth([1, 2, 3]).probabilities.T)
    assert right.lines[0].get_ydata()[-1] == ratings[AWKWARD[0]].mean
