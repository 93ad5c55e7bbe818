"""The examples and the benchmark, each at a small size."""

import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_close, too_large_to_emulate
from scans import scene, write_las

import tf_sparseconv as sc
from benchmarks.__main__ import LAYERS
from benchmarks.inputs import Inputs
from benchmarks.sides import ours, plain

# The steps to train for, and the range that the last printed score must then lie in.
LEARNT = {
    "classification": (30, 0.8, 1),  # accuracy; guessing gets 1/3
    "completion": (45, 0.6, 1),  # IoU; untrained, it gets under 0.1
    "edge_importance": (12, 0, 0.05),  # squared error; 0.09 unsmoothed, and 0.3 untrained
    "point_voxel": (30, 0.7, 1),  # accuracy; guessing gets 1/2
    "sequence": (60, 0.7, 1),  # the same
}


@too_large_to_emulate
@pytest.mark.parametrize("name", LEARNT)
def test_an_example_learns(name, tmp_path, monkeypatch, capsys):
    path, (steps, least, most) = ROOT / f"examples/{name}.py", LEARNT[name]
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "argv", ["", f"--steps={steps}", f"--plot={tmp_path / 'plot.png'}"])
    runpy.run_path(str(path))
    scores = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert least <= float(scores[-1]) <= most
    if name == "completion":  # the score before is with the opposite prompt
        assert float(scores[-2]) < float(scores[-1]) - 0.2
    assert (tmp_path / "plot.png").exists()
    assert (ROOT / "docs/images" / f"{path.stem}.png").exists()


def test_every_example_is_run():
    """`fluid` needs published weights, and is run by the tests of its layer."""
    found = {path.stem for path in ROOT.glob("examples/[a-z]*.py")}
    assert found == {*LEARNT, "aerial_transformer", "detection", "fluid", "semantickitti"}


@pytest.mark.slow
@too_large_to_emulate
def test_both_networks_learn_aerial_scans(tmp_path, monkeypatch, capsys):
    paths = [str(write_las(tmp_path / f"{seed}.las", scene(seed, side=30))) for seed in (0, 1)]
    monkeypatch.setattr(sys, "argv", ["", "--train", paths[0], "--test", paths[1], "--steps=60"])
    runpy.run_path(str(ROOT / "examples/aerial_transformer.py"))
    scores = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(scores) == 2 and min(scores) > 0.45  # calling everything ground gets under 0.25


def test_the_benchmarks_sides_agree(rng, tmp_path):
    positions = rng.random((500, 3)) * 9
    voxels = sc.data.quantize(positions, 1)
    coordinates = np.pad(voxels.coordinates, [(0, 0), (1, 0)])
    np.savez(
        tmp_path / "c.npz", coordinates=coordinates, positions=positions, point_rows=voxels.inverse
    )
    inputs = Inputs(tmp_path / "c.npz")
    for case in (
        "forward+backward 8",
        "lists forward+backward+importance 8",
        *(f"{k} 8" for k in LAYERS),
    ):
        for actual, expected in zip(
            *(side.setup(case, inputs)() for side in (ours, plain)), strict=True
        ):
            assert_close(actual, expected, 2e-5)
