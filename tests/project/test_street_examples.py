"""The examples that read KITTI's layouts, for a few steps on generated frames."""

import runpy
import sys

import keras
import numpy as np
import pytest
from helpers import ROOT, too_large_to_emulate
from kitti import write_street

pytestmark = [pytest.mark.slow, too_large_to_emulate]


def last_score(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    return float(capsys.readouterr().out.split()[-1])


def test_detection_runs(rng, tmp_path, monkeypatch, capsys):
    write_street(tmp_path, "000000", rng)
    options = "--steps=10", "--width=0.07", f"--plot={tmp_path / 'a.png'}"
    assert 0 <= last_score("detection", monkeypatch, capsys, tmp_path, *options) <= 1
    assert (tmp_path / "a.png").exists()


def test_semantickitti_learns(rng, tmp_path, monkeypatch, capsys):
    """Bright points are cars. Calling everything by one name would score 0.25."""
    for folder in (tmp_path / "00/velodyne", tmp_path / "08/velodyne"):
        folder.mkdir(parents=True)
        is_car = rng.random(200) < 0.5
        np.float32(np.c_[rng.normal(size=(200, 3)), 9 * is_car]).tofile(folder / "0.bin")
        np.uint32(np.where(is_car, 10, 40)).tofile(folder / "0.label")
    options = "--steps=60", "--batch-size=1", "--width=0.125", f"--output={tmp_path / 'a.keras'}"
    assert last_score("semantickitti", monkeypatch, capsys, tmp_path, *options) > 0.5
    assert keras.saving.load_model(tmp_path / "a.keras").num_classes == 19
