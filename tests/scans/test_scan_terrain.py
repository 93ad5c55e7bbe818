"""The shipped model on hard terrain, its cues, and the scenes that it learns from."""

import laspy
import numpy as np
import pytest
from helpers import DATA, needs_data, too_large_to_emulate
from numpy.testing import assert_allclose, assert_array_equal
from scans import load_aerial_once, scene

from release.aerial import scenes, sites, split
from tf_sparseconv.scans._features import cues

pytestmark = [too_large_to_emulate, pytest.mark.filterwarnings("ignore:.*unlike the training")]
NAMES = "x", "y", "z", "intensity", "return_number", "number_of_returns"


@pytest.fixture
def aerial(monkeypatch):
    return load_aerial_once(monkeypatch.setattr)


def read(name):
    las = laspy.read(DATA / name)
    return {each: np.array(las[each]) for each in NAMES}, np.array(las.classification)


@pytest.fixture(scope="module", params=["generated", pytest.param("real", marks=needs_data)])
def town(request):
    """Its columns, its true codes, and those that it is given."""
    if request.param == "real":
        points, truth = read("aerial/tile_77060_627755.laz")
    else:
        points = scene(5, side=40)
        truth = points.pop("classification")
    with pytest.MonkeyPatch.context() as patch:
        return points, truth, load_aerial_once(patch.setattr).predict(points).codes


def ground_iou(truth, codes):
    return np.sum((truth == 2) & (codes == 2)) / np.sum((truth == 2) | (codes == 2))


@pytest.mark.parametrize("fault", ["misaligned strip", "noise in z"])
def test_thick_ground_is_ground(aerial, town, rng, fault):
    points, truth, plain = town
    lift = rng.normal(0, 0.08, len(truth)) if "noise" in fault else np.arange(len(truth)) % 2 * 0.2
    codes = aerial.predict(points | {"z": points["z"] + lift}).codes
    assert ground_iou(truth, codes) > ground_iou(truth, plain) - 0.05


@pytest.mark.parametrize(
    ("share", "height", "spread", "code"),
    [(0.01, -21, 0, 7), (0.01, -9999, 0, 7), (0.05, 150, 3, 18), (0.002, 80, 15, 18)],
)
def test_noise_gets_its_class_and_changes_no_other(aerial, town, rng, share, height, spread, code):
    points, truth, plain = town
    rows = rng.integers(len(truth), size=int(share * len(truth)))
    noise = {name: values[rows] for name, values in points.items()}
    noise["z"] = np.median(points["z"][truth == 2]) + rng.normal(height, spread, len(rows))
    codes = aerial.predict({name: np.append(points[name], noise[name]) for name in points}).codes
    assert np.mean(codes[: len(truth)] != plain) < 0.01
    assert np.mean(codes[len(truth) :] == code) > 0.95


def test_a_flat_roof_along_the_edge(aerial, town):
    points, truth, _ = town
    is_roof = points["y"] > points["y"].max() - 0.4 * np.ptp(points["y"])
    roof = {"z": points["z"][is_roof & (truth == 2)].max() + 6, "return_number": 1}
    roof["number_of_returns"] = 1
    covered = points | {name: np.where(is_roof, roof[name], points[name]) for name in roof}
    codes = aerial.predict(covered).codes[is_roof]
    assert np.mean(codes == 2) < 0.02 and np.mean(codes == 6) > 0.9


@pytest.mark.parametrize(("hall", "side", "density"), [(80, 100, 8), (150, 230, 0.7)])
def test_a_hall_is_no_ground(aerial, rng, hall, side, density):
    positions = rng.uniform(-side / 2, side / 2, (int(density * side**2), 3))
    is_roof = np.abs(positions[:, :2]).max(axis=1) < hall / 2
    positions[:, 2] = 8 * is_roof + rng.normal(0, 0.02, len(positions))
    codes = aerial.predict(positions).codes
    assert np.mean(codes[is_roof] == 2) < 0.02 and np.mean(codes[is_roof] == 6) > 0.9
    assert np.mean(codes[~is_roof] == 2) > 0.98


@needs_data
def test_the_top_of_a_cliff_is_ground(aerial):
    points, truth = read("sites/farmland.laz")
    x, y = (points[axis] - points[axis].mean() for axis in "xy")
    lift = 15 * np.clip((x + 6 * np.sin(y / 11)) / 3, 0, 1)
    codes = aerial.predict(points | {"z": points["z"] + lift}).codes[truth == 2]
    assert np.mean(codes == 6) < 0.02 and np.mean(codes == 2) > 0.93


def test_each_cube_gives_its_lowest_point_in_any_order(rng):
    positions = np.round(rng.uniform(-3, 3, (3000, 3)) * [1, 1, 0.5], 1) + 0.01
    chosen = []
    for order in (positions, positions[::-1]):
        _, rows, counts = cues.lowest(order, np.full(len(order), 2.0))
        for point, count in zip(order[rows], counts.numpy(), strict=True):
            inside = order[(np.floor(order) == np.floor(point)).all(axis=1)]
            assert (point[2], count) == (inside[:, 2].min(), 2 * len(inside))
        chosen.append(np.unique(order[rows], axis=0))
    assert len(chosen[0]) == len(np.unique(np.floor(positions), axis=0))
    assert_array_equal(*chosen)


def test_openings_against_dense_windows(rng):
    floor = rng.normal(0, 3, (23, 19))
    cells = np.indices(floor.shape).reshape(2, -1).T
    columns = cues.Boxes(cells + 0.5, 1)
    found = cues._openings(columns.voxels, [columns.max(floor.ravel())])
    for reach, opening in zip((1, 2, 4, 8), found, strict=False):
        is_near = np.abs(cells[:, None] - cells).max(axis=2) <= reach
        lowered = np.where(is_near, floor.ravel(), np.inf).min(axis=1)
        assert_allclose(columns.spread(opening), np.where(is_near, lowered, -np.inf).max(axis=1))


@pytest.mark.parametrize(
    "positions",
    [np.ones((1, 3)), np.ones((50, 3)), np.arange(90.0)[:, None] * [0, 0, 9], np.eye(3) * 1e7],
)
def test_degenerate_scans_get_finite_answers(aerial, positions):
    assert (aerial.predict(positions).confidence > 0.16).all()


def test_scenes_are_repeatable_and_hold_every_class():
    made = [scenes.generate(scenes.SPARSE, (), split.CHOOSING_SEED, n) for n in range(20)]
    assert_array_equal(made[7], scenes.generate(scenes.SPARSE, (), split.CHOOSING_SEED, 7))
    points = np.concatenate(made)
    assert set(points["classification"]) == {1, 2, 5, 6, 7, 18}
    assert all(np.isfinite(points[name]).all() for name in NAMES)
    assert (points["return_number"] <= points["number_of_returns"]).all()


@needs_data
def test_no_tile_has_two_uses_and_real_scenes_keep_their_ground():
    uses = [*split.TRAINING, split.CHOOSING, split.REPORTED]
    paths = [path for each in uses for path in split.paths(DATA, each)]
    assert len(paths) == len(set(paths))
    site = sites.read_site(split.paths(DATA, split.TRAINING[1]))
    codes = site.points["classification"]
    assert np.quantile(np.abs(site.heights[codes == 2]), 0.9) < 0.15
    assert np.median(site.heights[codes == 6]) > 3
