"""The suite that times every layer leaves none out."""

import pytest

import tf_sparseconv as sc
from benchmarks import every_layer
from benchmarks.layer_cases import cases_of


def test_every_public_layer_has_a_case():
    assert [name for name in sc.layers.__all__ if not cases_of(name)] == []


@pytest.mark.slow
def test_every_layer_can_be_timed(monkeypatch):
    monkeypatch.setattr(every_layer, "SHAPES", [(3, "tiny clouds")])
    monkeypatch.setattr(every_layer, "cases_of", lambda name: cases_of(name)[:1])
    monkeypatch.setattr(every_layer.tf, "function", lambda function, **_: function)  # no traces
    found = every_layer.timings(sc.layers.__all__, (14, 30), rounds=0)
    assert sorted(each.layer for each in found) == sorted(sc.layers.__all__)
