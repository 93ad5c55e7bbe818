"""The examples and the benchmark, each at a small size."""

import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, assert_close, too_large_to_emulate

import tf_sparseconv as sc
from benchmarks.__main__ import LAYERS
from benchmarks.inputs import Inputs
from benchmarks.sides import ours, plain


@too_large_to_emulate
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/[a-z]*.py")), ids=lambda p: p.stem)
def test_example(path, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "argv", ["", "--steps", "3", "--plot", str(tmp_path / "plot.png")])
    runpy.run_path(str(path))
    assert 0 <= float(capsys.readouterr().out.split()[-1]) <= 1
    assert (tmp_path / "plot.png").exists()
    assert (ROOT / "docs/images" / f"{path.stem}.png").exists()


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
