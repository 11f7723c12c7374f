import numpy as np
import pytest

import sumprod as sp
from sumprod.show.plots.saving import axes_saved_to


def test_the_plot_has_the_rates_the_limit_and_the_labels_as_typed(tmp_path):
    rates = sp.LDPC.regular(96).simulate([0.45, 0.3, 0.01], "erasure", max_frames=2000)
    with axes_saved_to(tmp_path / "rates.svg") as axes:
        sp.plot.error_rates({r"_a $\oops$": rates}, axes, title=r"$\frac$ <b>")
    assert np.array_equal(axes.containers[0][0].get_xydata(), [[0.3, rates[1].fer], [0.45, rates[0].fer]])
    assert axes.lines[-1].get_xdata()[0] == pytest.approx(1 - rates.rate)
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels[:3] == [rf"_a $\oops$: {name}" for name in ("frames", "bits", "no errors: upper bound")]
    assert "<b>" not in (tmp_path / "rates.svg").read_text()


def test_curves_must_share_a_channel():
    code = sp.LDPC([[1, 1]])
    with pytest.raises(sp.QueryError, match="one channel"):
        sp.plot.error_rates({channel: code.simulate(0.3, channel) for channel in ("bsc", "awgn")})
