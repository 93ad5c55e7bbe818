"""A stored scan model gives raw points what it gave them in its release, so its features are fixed.

`0.2/scans.answers.npz` has the answers of the model of 0.1, as release 0.1 computed them, and those
of the model of 0.2. `0.3/scans.answers.npz` has those of the model with an overview.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tf_sparseconv as sc

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    ("release", "name", "recorded"),
    [("0.1", "command", "0.2"), ("0.2", "scans", "0.2"), ("0.3", "overview", "0.3")],
)
def test_raw_points_get_the_stored_answers(release, name, recorded):
    points = dict(np.load(STORED / "0.2" / "scans.points.npz"))
    answers = dict(np.load(STORED / recorded / "scans.answers.npz"))
    found = sc.scans.load(STORED / release / f"{name}.keras").predict(points)
    confidence = answers[f"{name}_confidence"]
    assert confidence.std() > 0.01
    assert_allclose(found.confidence, confidence, rtol=0, atol=1e-4)
    clear = confidence > 0.5002
    assert_array_equal(found.codes[clear], answers[f"{name}_codes"][clear])
