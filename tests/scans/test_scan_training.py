"""`sc.scans.train`: its crops, attributes and fine-tuning. `tests/cli` has resuming and devices."""

import random
import tempfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import too_large_to_emulate
from numpy.testing import assert_allclose, assert_array_equal
from scans import load_aerial_once, scene, shrink_training

import tf_sparseconv as sc
from tf_sparseconv.io import _columns
from tf_sparseconv.scans._reading import summary
from tf_sparseconv.scans._reading.scan import Scan
from tf_sparseconv.scans._reading.scratch import CELL, store
from tf_sparseconv.scans._training import object_changes
from tf_sparseconv.scans._training.crops import Crops

CLASSES = {"ground": [2], "plants": [5, 3], "roofs": [6]}


@pytest.fixture
def aerial(monkeypatch):
    return load_aerial_once(monkeypatch.setattr)


@too_large_to_emulate
def test_crops_and_statistics_do_not_depend_on_pieces(aerial, monkeypatch):
    points, engine = scene(0, side=45), aerial._engine
    positions, needs = np.column_stack([points[axis] for axis in "xyz"]), engine.needs
    monkeypatch.setattr(_columns, "CHUNK_ROWS", 5000)
    with tempfile.TemporaryFile() as scratch:
        pieces = Scan(points).pieces(needs)
        cloud = store(scratch, pieces, 0.5, needs.classes, needs.attributes)
        counts = np.bincount(points["classification"], minlength=19)[[1, 2, 5, 6, 7, 18]]
        assert len(cloud.spans) == 5 and list(cloud.summary.class_counts) == list(counts)
        spread = points["intensity"].mean(), points["intensity"].std()
        assert_allclose(summary.spread([cloud.summary], "intensity"), spread)

        first, second = (Crops([cloud], engine, n) for n in (0, 1))
        crops = [each._crop(n)[0]["positions"] for each in (first, second) for n in (0, 1, 1)]
        assert len({each.tobytes() for each in crops}) == 4
        for centre, count in zip(positions, [10, 9000, len(positions) + 1], strict=False):
            cell = (centre[:2] // (0.5 * CELL)).astype(int)
            found = first._nearest(cloud, cell, centre, count)["position"]
            distances = np.abs(positions - centre)[:, :2].max(axis=1)
            inside = positions[distances <= np.sort(distances)[:count][-1]]
            assert_array_equal(np.sort(found, axis=0), np.sort(inside, axis=0))


def test_only_plants_and_buildings_change_their_height(rng):
    classes = [{"name": "", "codes": codes} for codes in ([1], [2], [5, 3], [6])]
    labels, heights = rng.integers(-1, 4, 500), rng.uniform(0, 40, 500)
    positions = rng.uniform(0, 50, (500, 3))
    lifts = np.array(
        [object_changes.lifts(positions, heights, labels, classes, rng) for _ in range(20)]
    )
    assert not lifts[:, labels < 2].any() and (lifts + heights).min() >= 0
    assert lifts[:, labels == 2].min() < -25 and lifts[:, labels == 3].min() < -25
    assert not object_changes.lifts(positions, heights, labels.clip(-1, 1), classes[:2], rng).any()


def coloured(seed):
    """Ground is class 11 where it is red, which nothing else gives away."""
    points = scene(seed, side=20)
    red = (points["classification"] == 2) & (np.random.default_rng(seed).random(4800) < 0.5)
    points["classification"][red] = 11
    colours = np.where(red, [[200], [70], [80]], [[90], [100], [100]])
    named = dict(zip(["Red", "Green", "Blue"], colours, strict=True))
    return points | named | {"depth": np.arange(len(red)) % 7}


@too_large_to_emulate
def test_fine_tuning_on_new_classes_and_colour(aerial, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_sparseconv.scans._training.crops._CROPS", 1)
    before = aerial.model.get_weights()
    classes = {"road": [11], "ground": [2], "plants": [5, 3]}
    attributes = ["Intensity", "rgb", "depth"]
    tuned = sc.scans.train(coloured(0), classes, steps=60, start_from=aerial, attributes=attributes)
    for old, now in zip(before, aerial.model.get_weights(), strict=True):
        assert_array_equal(old, now)
    tuned.save(tmp_path / "m.keras")
    tuned = sc.scans.load(tmp_path / "m.keras")
    assert (tuned.classes, tuned.voxel_size, tuned.unit) == (classes, 0.5, "metre")
    assert tuned.attributes == ["intensity", "red", "green", "blue", "depth"]
    # So few steps move a filter only a little.
    old, new = (x.model.get_layer("encoder1_0").get_weights()[0].ravel() for x in (aerial, tuned))
    assert np.corrcoef(old, new)[0, 1] > 0.9

    for old, new in zip(*(x.model.overview.get_weights() for x in (aerial, tuned)), strict=True):
        assert_array_equal(old, new)

    points = coloured(1)
    assert min(tuned.evaluate(points).iou.values()) > 0.85
    wide = points | {name: points[name] * 257 for name in ("Red", "Green", "Blue")}
    with pytest.warns(sc.scans.ScanWarning, match="its (red|green|blue) is unlike"):
        assert np.mean(tuned.predict(wide).codes == tuned.predict(points).codes) > 0.999
    with pytest.warns(sc.scans.ScanWarning, match="its depth is unlike"):
        tuned.predict(points | {"depth": points["depth"] + 50})
    with pytest.raises(ValueError, match="has no red, which the model needs"):
        tuned.predict(scene(0, side=3))


@too_large_to_emulate
def test_training_takes_exact_names_and_a_unit_and_leaves_the_generators(monkeypatch, rng):
    shrink_training(1, monkeypatch.setattr)
    points = scene(0, side=20)
    normals = {f"normal[{axis}]": rng.normal(10 * axis, size=len(points["x"])) for axis in (0, 1)}

    def draws(between):
        keras.utils.set_random_seed(7)
        result = between()
        return result, [random.random(), np.random.rand(), float(tf.random.uniform([]))]

    options = {"steps": 1, "attributes": list(normals), "unit": "foot"}
    trained, after = draws(lambda: sc.scans.train(points | normals, CLASSES, **options))
    assert after == draws(lambda: None)[1]
    assert (trained.attributes, trained.unit) == (list(normals), "foot")
    assert_allclose([each["mean"] for each in trained.model.attributes], [0, 10], atol=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "classes: expected at least two"),
        ({"classes": {"a": [2], "b": []}}, "classes: expected a name and codes"),
        ({"classes": {"a": [2], "b": "5"}}, "classes: expected codes"),
        ({"voxel_size": 0}, "voxel_size: expected a positive"),
        ({"steps": 0}, "steps: expected"),
        ({"attributes": ["z"]}, "always sees z"),
        ({"files": []}, "files: expected at least one"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        sc.scans.train(**{"files": scene(0, side=5), "classes": CLASSES} | options)
