"""The exact engine against answers that others computed or published."""

import gzip
import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from published import log_z_of, marginals_of, uai_instance
from random_models import log_score

import sumprod as sp

NETWORKS = [
    "alarm", "andes", "asia", "barley", "cancer", "child", "diabetes", "earthquake", "hepar2", "insurance",
    "link", "munin", "munin1", "munin2", "pathfinder", "pigs", "sachs", "survey", "water", "win95pts",
]  # fmt: skip
QUICK_INSTANCES = [
    "Alchemy_11", "CSP_12", "DBN_14", "Grids_14", "Grids_18", "ObjectDetection_74",
    "Pedigree_11", "Promedus_12", "Promedus_26", "Segmentation_12", "linkage_16", "linkage_24",
]  # fmt: skip


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(data, name):
    net = sp.read(data / "networks" / f"{name}.bif.gz")
    queries = json.loads(gzip.decompress((data / "networks" / "answers" / f"{name}.json.gz").read_bytes()))
    engine = sp.infer(net, max_memory="2GB")
    batch = engine.marginals([query["evidence"] for query in queries])
    for number, query in enumerate(queries):
        evidence, expected = query["evidence"], np.concatenate([query["marginals"][each] for each in net.variables])
        for posterior in (sp.infer(net).marginals(evidence), engine.marginals(evidence)):
            assert_allclose(posterior.to_numpy(), expected, rtol=0, atol=1e-9)
            assert posterior.log_z == pytest.approx(query["log_evidence"], abs=1e-9)
        assert_allclose(batch.to_numpy()[number], expected, rtol=0, atol=1e-9)
        target = net.variables[len(net.variables) // (number + 2)]
        assert_allclose(engine.marginals(evidence, [target])[target], query["marginals"][target], rtol=0, atol=1e-9)
        best = engine.map(evidence)
        for score in (best.log_score, log_score(net, best.assignment, evidence)):
            assert score == pytest.approx(query["mpe_log_prob"], abs=1e-9)
    assert (
        log_score(net, {name: states[0] for name, states in engine.sample(1, evidence).items()}, evidence) > -math.inf
    )


@pytest.mark.parametrize("name", QUICK_INSTANCES)
def test_competition_instances(data, name):
    path = data / "uai" / "mar_pr" / name
    model, evidence = uai_instance(path)
    posterior = sp.infer(model).marginals(evidence)
    assert_allclose(posterior.to_numpy(), marginals_of(path, model), rtol=0, atol=1e-5)
    assert posterior.log_z == log_z_of(path)


@pytest.mark.parametrize("name", ["2bitcomp_5.cnf", "c432.isc.cnf", "grid10x10.f10"])
def test_partition_functions(data, name):
    path = data / "uai" / "pr" / name
    model, evidence = uai_instance(path)
    engine = sp.infer(model, max_memory="4GB")
    assert engine.log_z(evidence) == log_z_of(path)
