"""Files that are classified together see a margin of each other."""

import errno

import numpy as np
import pytest
from helpers import too_large_to_emulate
from numpy.testing import assert_array_equal
from scans import as_records, load_aerial_once, scene

import tf_sparseconv as sc
from tf_sparseconv.scans._inference import borders
from tf_sparseconv.scans._reading import outline

pytestmark = too_large_to_emulate


@pytest.fixture
def aerial(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return load_aerial_once(monkeypatch.setattr)


@pytest.fixture(scope="module")
def points():
    return {name: values[::2] for name, values in scene(1, side=30).items()}


def centred(points):
    return (points[axis] - np.median(points[axis]) - 0.003 for axis in "xy")


def saved(points, parts):
    for number, rows in enumerate(parts):
        np.save(f"{number}.npy", as_records({name: points[name][rows] for name in points}))
    return [f"{number}.npy" for number in range(len(parts))]


def together(aerial, paths, **options):
    results = aerial.predict_files(paths, "out", confidence=True, **options)
    return [np.load(each.output) for each in results]


@pytest.mark.parametrize("cut", ["quarters", "diagonal", "buffered"])
def test_the_parts_of_a_scan_get_what_the_whole_gets(aerial, points, cut, tmp_path):
    (x, y), whole = centred(points), aerial.predict(points)
    parts = {
        "quarters": [(x * a > 0) & (y * b > 0) for a in (-1, 1) for b in (-1, 1)],
        "diagonal": [x + y > 0, x + y <= 0],
        "buffered": [(x * a > -2) & (y * b > -2) for a in (-1, 1) for b in (-1, 1)],
    }[cut]
    paths = saved(points, parts)
    found = np.concatenate([each["confidence"] for each in together(aerial, paths)])
    alone = np.concatenate([aerial.predict(each).confidence for each in paths])
    expected = np.concatenate([whole.confidence[rows] for rows in parts])
    assert np.abs(found - expected).mean() < np.abs(alone - expected).mean() / 10
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == paths


def test_a_roof_is_known_by_walls_that_lie_in_other_files(aerial, rng):
    x, y = rng.uniform(-75, 75, (2, 22_000))
    is_roof, is_middle = (np.maximum(abs(x), abs(y)) < half for half in (50, 20))
    codes = np.where(is_roof, 6, 2)
    scan = {"x": x, "y": y, "z": 9 * is_roof + rng.normal(0, 0.02, len(x)), "classification": codes}
    paths = saved(scan, [is_middle, ~is_middle & (x < 0), ~is_middle & (x >= 0)])
    with pytest.warns(sc.scans.ScanWarning, match="has no"):
        assert np.mean(aerial.predict(paths[0]).codes == 2) > 0.9
        assert np.mean(together(aerial, paths)[0]["classification"] == 6) > 0.9
        assert aerial.evaluate(paths).by_file[paths[0]].accuracy > 0.9


def test_two_surveys_of_one_place_do_not_mix(aerial, points):
    paths = saved(points, [slice(None)])
    np.save("later.npy", as_records(scene(2, side=36)))
    for path, found in zip(
        [*paths, "later.npy"], together(aerial, [*paths, "later.npy"]), strict=True
    ):
        assert_array_equal(found["confidence"], aerial.predict(path).confidence)


def test_a_resumed_run_sees_the_files_that_it_skips(aerial, points, tmp_path):
    x, _ = centred(points)
    paths = saved(points, [x < 0, x >= 0])
    first = together(aerial, paths)
    (tmp_path / "out" / paths[1]).unlink()
    assert_array_equal(together(aerial, paths, skip_existing=True)[1], first[1])


def test_workers_see_the_same_margins(aerial, points):
    distributed = pytest.importorskip("distributed")
    x, _ = centred(points)
    paths = saved(points, [x < 0, x >= 0])
    here = together(aerial, paths)
    options = {"processes": False, "dashboard_address": None, "set_as_default": False}
    with distributed.Client(n_workers=1, **options) as client:
        shared = together(aerial, paths, client=client, overwrite=True)
    assert_array_equal(np.concatenate(shared), np.concatenate(here))


def test_a_full_disk_is_not_taken_for_a_file_without_a_border(
    aerial, points, monkeypatch, tmp_path
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    x, _ = centred(points)
    monkeypatch.setattr(borders, "outline_of", full)
    with pytest.raises(OSError, match="No space left"):
        together(aerial, saved(points, [x < 0, x >= 0]))
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("reach", [1, 2, 4])
def test_rims_and_growth_against_all_pairs(rng, reach):
    every = np.indices((40, 40)).reshape(2, -1).T - 20
    is_full = (np.abs(every).max(axis=1) < 15) & (rng.random(len(every)) < 0.99)
    is_near = np.abs(every[:, None] - every).max(axis=2) <= reach
    keys = outline.keys_of(every)
    assert_array_equal(outline.grown(keys[is_full], reach), keys[is_near[is_full].any(axis=0)])
    assert_array_equal(outline.rim(keys[is_full], reach), keys[is_full & is_near[~is_full].any(0)])
