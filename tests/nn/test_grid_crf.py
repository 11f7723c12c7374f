import math

import numpy as np
import pytest
import torch

import sumprod as sp
from sumprod.nn import GridCRF, Inference

METHODS = pytest.mark.parametrize("method", ["mean-field", "bp"])


def made(method, iterations, height=3, width=4):
    torch.manual_seed(0)
    crf = GridCRF(3, method=method, iterations=iterations, smoothness=0.2, contrast=0.7, bandwidth=0.9).double()
    torch.nn.init.normal_(crf.compatibility, std=0.5)
    return crf, torch.randn(2, 3, height, width).double(), torch.randn(2, 2, height, width).double()


@METHODS
@pytest.mark.parametrize("shape", [(3, 4), (1, 5), (1, 1)])
def test_it_reaches_the_fixed_point_of_its_graph(method, shape):
    crf, scores, guide = made(method, 40, *shape)
    graph = sp.FactorGraph()
    edges = sp.grid_edges(graph.add_variables("x", shape=shape, states=3))
    pairs, pixels = graph.add_factors(edges, table=np.ones((3, 3))), guide.flatten(2)
    weights = 0.2 + 0.7 * (-(pixels[..., edges[:, 0]] - pixels[..., edges[:, 1]]).square().mean(1) / 1.62).exp()
    tables = weights[..., None, None] * (crf.compatibility + crf.compatibility.T) / 2
    with torch.no_grad():
        expected = Inference(graph, method).marginals(scores.flatten(2).mT, {pairs: tables})
    torch.testing.assert_close(crf(scores, guide).exp().flatten(2).mT, expected, atol=1e-6, rtol=0)


@METHODS
def test_padding_and_zeros_have_no_gradient(method):
    crf, scores, guide = made(method, 3)
    mask = torch.arange(4).expand(2, 3, 4) < 3
    scores[..., 3], guide[..., 3], scores[0, 1, 1, 1] = math.nan, math.nan, -math.inf
    found = crf(scores.requires_grad_(), guide, mask)
    torch.testing.assert_close(found[..., :3], crf(scores[..., :3], guide[..., :3]))
    found[:, 0].sum().backward()
    assert not scores.grad[..., 3].any() and scores.grad[0, 1, 1, 1] == 0 and scores.grad.isfinite().all()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in crf.parameters())


@METHODS
def test_gradcheck_autocast_and_devices(method):
    crf, scores, guide = made(method, 2)
    assert torch.autograd.gradcheck(crf, (scores.requires_grad_(), guide.requires_grad_()), fast_mode=True)
    crf, half = crf.float(), scores.detach().bfloat16()
    with torch.autocast("cpu"):
        found = crf(half)
    assert torch.equal(found, crf(half.float()))
    assert crf.to("meta")(half.to("meta"), guide.to("meta")).is_meta


def test_bad_shapes_are_refused():
    with pytest.raises(sp.EvidenceError, match=r"\(batch, 3, height, width\)"):
        GridCRF(3)(torch.zeros(1, 4, 4, 3))
    with pytest.raises(sp.EvidenceError, match=r"needs the shape \(1, channels, 4, 4\)"):
        GridCRF(3)(torch.zeros(1, 3, 4, 4), torch.zeros(1, 3, 8, 8))
