"""What the network is told, against known terrain and against NumPy. No network runs."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, assert_close
from numpy.testing import assert_allclose, assert_array_equal

import tf_sparseconv as sc
from tf_sparseconv.cli._scene import generate_scene
from tf_sparseconv.scans._features import of_voxels, terrain
from tf_sparseconv.scans._features.shapes import shapes


@pytest.fixture(scope="module")
def scene():
    """In voxels of half a metre."""
    points = generate_scene(3, side=40)
    return points.positions * 2, points.attributes["classification"]


def heights(positions):
    return terrain.heights(positions).numpy()


def test_the_terrain_is_found_under_houses_and_trees(scene):
    positions, codes = scene
    found = heights(positions)
    assert not found[:, 0].any()
    assert np.quantile(np.abs(found[codes == 2, 3]), 0.99) < 0.5
    assert (codes == 6).sum() > 1000 and found[codes == 6, 1:].min() > 4


@pytest.mark.parametrize("gradient", [(0.3, 0), (-0.4, 0.45), (0, 2)])
def test_a_slope_changes_no_height(scene, gradient):
    positions, _ = scene
    sloped = positions + np.outer(positions[:, :2] @ gradient + 700, [0, 0, 1])
    assert_allclose(heights(sloped), heights(positions), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("count", "depths", "limit"), [(5, (40, 400), 1e-5), (100, (4, 40), 0.1)])
def test_low_noise_leaves_the_other_heights(scene, rng, count, depths, limit):
    positions, codes = scene
    noise = rng.choice(positions[codes == 2], count)
    noise[:, 2] -= rng.uniform(*depths, count)
    found = heights(np.concatenate([positions, noise]))
    assert found[-count:, 3].max() < -3
    assert np.quantile(np.abs(found[:-count] - heights(positions)), 0.999) < limit


@pytest.mark.parametrize(
    "positions",
    [
        np.zeros((0, 3)),
        np.ones((1, 3)),
        np.ones((50, 3)),
        np.arange(90.0)[:, None] * [1, 1, 0.5],
        np.arange(90.0)[:, None] * [0, 0, 1],
        np.array([[0, 0, 0], [1e6, -1e7, 50]]),
    ],
)
def test_degenerate_scans_have_finite_features(positions):
    found = [heights(positions), *shapes(positions).values()]
    assert all(np.isfinite(each).all() and len(each) == len(positions) for each in found)


def test_shapes_follow_the_eigenvalues(scene):
    positions, _ = scene
    found = shapes(positions)
    for row in range(0, len(positions), 997):
        for scale, side in (("near", 1), ("far", 2)):
            cells = positions // side
            near = positions[np.abs(cells - cells[row]).max(axis=1) <= 1]
            values, vectors = np.linalg.eigh(np.cov(near.T, bias=True) + 0.03**2 * np.eye(3))
            expected = {
                "count": np.log(len(near)) / 2 - 2,
                "thickness": 2.5 - np.log(np.sum(1 / values)) / 2,
                "breadth": 12 * values.prod() * np.sum(1 / values) / values.sum() ** 2 - 2.5,
                "levelness": 3 * np.average(vectors[2] ** 2, weights=1 / values) - 1.5,
            }
            for name, value in expected.items():
                assert float(found[f"{scale}_{name}"][row]) == pytest.approx(value, abs=1e-4)


def test_old_features_of_points_on_a_voxels_edge_are_the_same_in_a_graph():
    """A graph multiplies by the voxel size's reciprocal, which can cross the edge."""
    positions = tf.constant(np.arange(900)[:, None] * [0, 0, 0.01])

    def features(positions):
        return of_voxels.voxelize(positions, tf.ones([900, 3]), tf.ones(900), 0.1)[1].features

    assert_close(tf.function(features)(positions), features(positions), 1e-9)


def augmented(positions, **options):
    cloud = {"positions": positions, "features": positions, "labels": np.arange(len(positions))}
    clouds = tf.data.Dataset.from_tensors(cloud).repeat(30)
    fixed = {"rotate": False, "flip": False, "scale": (1, 1), "seed": 0}
    return list(sc.data.augment(clouds, **fixed, **options).as_numpy_iterator())


def test_augment_makes_slopes_and_tilts(rng):
    positions = rng.normal(size=(50, 3))
    gradients, angles = [], []
    for cloud in augmented(positions, slope=0.6):
        matrix = np.linalg.lstsq(positions, cloud["positions"])[0]
        gradients.append(np.hypot(*matrix[:2, 2]))
        matrix[:2, 2] = 0
        assert_allclose(matrix, np.eye(3), atol=1e-9)
    for cloud in augmented(positions, tilt=0.5):
        matrix = np.linalg.lstsq(positions, cloud["positions"])[0]
        assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-9)
        angles.append(np.arccos(min(matrix[2, 2], 1)))
    assert min(gradients) < 0.1 and 0.4 < max(gradients) <= 0.6
    assert min(angles) < 0.05 and 0.25 < max(angles) <= 0.5


def test_augment_makes_hills_thins_and_jitters(rng):
    columns = np.tile(rng.uniform(0, 100, (500, 3)), (2, 1))
    columns[500:, 2] += 7
    lifts = [each["positions"] - columns for each in augmented(columns, relief=0.3)]
    assert not np.array(lifts)[..., :2].any() and max(map(np.std, lifts)) > 0.3
    assert_allclose(np.array(lifts)[:, :500], np.array(lifts)[:, 500:], atol=1e-9)

    clouds = augmented(columns, keep=(0.2, 0.6), jitter=0.1)
    counts = [len(each["labels"]) for each in clouds]
    assert 150 < min(counts) < 300 and 500 < max(counts) < 650
    assert 0.06 < max(np.std(each["positions"] - each["features"]) for each in clouds) < 0.11
    assert_array_equal(clouds[0]["features"], columns[clouds[0]["labels"]])


@pytest.mark.parametrize(
    ("rank", "options"),
    [(3, {"slope": -1}), (3, {"keep": (0.5, 2)}), (3, {"wavelengths": 5}), (2, {"tilt": 0.1})],
)
def test_augment_refuses(rank, options):
    with pytest.raises(BAD_INPUT, match=next(iter(options))):
        augmented(np.ones((3, rank)), **options)
