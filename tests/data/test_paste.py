"""Pasting objects. The boxes are unit cubes on a line, so their overlaps need no geometry."""

import numpy as np
import pytest
from helpers import BAD_INPUT
from numpy.testing import assert_array_equal
from test_pipeline import dataset_of, repeated

import tf_sparseconv as sc


def street(rng, places, labels, number):
    """Its features and labels are its number. It has no points beyond x = 20."""
    boxes = np.float32([[x, 0, 0, 1, 1, 1, 0, number, 0] for x in places]).reshape(-1, 9)
    return {
        "positions": rng.uniform((0, -0.6, -0.5), (20, 0.6, 0.5), (600, 3)),
        "features": np.full((600, 1), number, np.float32),
        "labels": np.full(600, number),
        "site": np.array(number),
        "boxes": boxes,
        "box_labels": np.array(labels, np.int32),
    }


def inside(cloud, x):
    return (abs(cloud["positions"] - (x, 0, 0)) < 0.5).all(axis=1)


@pytest.mark.parametrize("own", [[2.5], []])
def test_objects_come_whole_and_collide_with_nothing(rng, own):
    source = [street(rng, [2, 5, 8, 30, 17], [0, 0, 0, 0, 2], 0), street(rng, [], [], 1)]
    source.append(street(rng, [5.5, 11, 14], [1, 0, 0], 2))
    cloud, seen = street(rng, own, [1] * len(own), 9), set()
    pasted = sc.data.paste_objects(repeated(cloud, 30), dataset_of(source), {0: 3, 1: 9}, seed=0)
    for new in pasted.as_numpy_iterator():
        assert_array_equal(new["boxes"][: len(own)], cloud["boxes"])
        assert np.diff(np.sort(new["boxes"][:, 0])).min() >= 1 and new["site"] == 9
        added = new["boxes"][len(own) :, [0, 7]]
        assert new["box_labels"][len(own) :].tolist() == (added[:, 0] == 5.5).tolist()
        assert np.sum(new["box_labels"] == 0) <= 3
        parts = [(cloud, ~np.any([inside(cloud, x) for x, _ in added], axis=0))]
        parts += [(source[int(n)], inside(source[int(n)], x)) for x, n in added]
        for key in ("positions", "features", "labels"):
            assert_array_equal(new[key], np.concatenate([each[key][rows] for each, rows in parts]))
        seen |= set(added[:, 0])
    assert seen == {5, 5.5, 8, 11, 14} | (set() if own else {2})


def test_bad_input(rng):
    clouds = repeated(street(rng, [2], [0], 0), 1)
    bare = clouds.map(lambda x: {key: x[key] for key in ("positions", "features")})
    for source, counts, message in (
        (bare, [1], 'source: expected "boxes"'),
        (clouds.map(lambda x: {**x, "ring": x["labels"]}), [1], "source: expected the arrays"),
        (clouds.repeat(), [1], "source: has no end"),
        (clouds.take(0), [1], "source: has no clouds"),
        (clouds, {"Car": 1}, "counts: expected an integer"),
        (clouds, [0, 1], "source: has no object"),
    ):
        with pytest.raises(BAD_INPUT, match=message):
            sc.data.paste_objects(clouds, source, counts)
