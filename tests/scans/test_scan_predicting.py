"""`sc.scans` with the shipped model: the forms of points, other terrain and sensors, and scores."""

import dataclasses
import pickle

import laspy
import numpy as np
import point_files
import pyproj
import pytest
import tensorflow as tf
from helpers import DATA, needs_data, too_large_to_emulate
from numpy.testing import assert_allclose, assert_array_equal
from scans import as_records, load_aerial_once, scene, write_las

import tf_sparseconv as sc
from tf_sparseconv.scans._inference.loading import SHIPPED

pytestmark = too_large_to_emulate
no_warning = pytest.mark.filterwarnings("error::tf_sparseconv.scans.ScanWarning")
FOOT = 1200 / 3937


@pytest.fixture
def aerial(monkeypatch):
    return load_aerial_once(monkeypatch.setattr)


@pytest.fixture(scope="module")
def points():
    """Off the voxels' edges, across which rounding would move a point."""
    points = scene(1)
    return points | {axis: points[axis] + 0.003 for axis in "xyz"}


@pytest.fixture(scope="module")
def plain(points):
    with pytest.MonkeyPatch.context() as patch:
        return load_aerial_once(patch.setattr).predict(points)


def joined(first, second):
    return {name: np.concatenate([first[name], second[name]]) for name in first}


def test_the_shipped_model(aerial, points, plain):
    assert SHIPPED["aerial"].stat().st_size < 5_000_000
    assert list(aerial.classes) == [
        "other",
        "ground",
        "vegetation",
        "building",
        "low_noise",
        "high_noise",
    ]
    assert (aerial.voxel_size, aerial.unit) == (0.5, "metre")
    assert np.mean(plain.codes == points["classification"]) > 0.98
    assert 0.25 <= plain.confidence.min() < plain.confidence.max() <= 1


@no_warning
def test_every_form_of_points_gives_the_same(aerial, points, plain, tmp_path):
    path = write_las(tmp_path / "a.las", points, scale=0.001)
    expected = aerial.predict(path)
    assert_allclose(expected.confidence, plain.confidence, atol=1e-3)
    las = laspy.read(path)
    pdal = as_records({name.title().replace("_", ""): np.array(las[name]) for name in points})
    assert "NumberOfReturns" in pdal.dtype.names
    for form in (las, las.points, sc.io.read_points(path), pdal, [pdal[:99], pdal[99:]]):
        tf.nest.map_structure(assert_array_equal, aerial.predict(form), expected)
    with pytest.warns(sc.scans.ScanWarning, match="has no (intensity|return_n|number_of)"):
        assert np.mean(aerial.predict(las.xyz).codes == points["classification"]) > 0.95
    assert aerial.predict(pdal[:0]).codes.shape == (0,)


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (7, {}, "expected a path, sc.io.Points"),
        (np.ones((4, 2)), {}, r"shape \[N, 3\]"),
        ({"x": [1], "y": [1], "z": [1, 2]}, {}, "a row for each point"),
        ({"x": [1], "y": [1]}, {}, "named x, y and z"),
        (np.ones((4, 3)), {"keep": [256]}, "keep: expected codes"),
        (np.ones((4, 3)), {"unit": "mile"}, "unit: expected"),
    ],
)
def test_bad_points(aerial, points, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        aerial.predict(points, **options)


@pytest.mark.parametrize("gradient", [0.3, 0.6])
@pytest.mark.parametrize("turned", [False, True])
def test_the_ground_is_found_on_a_slope(aerial, points, gradient, turned):
    x, z, angle = points["x"] - points["x"].min(), points["z"], np.arctan(gradient)
    moved = {"z": z + gradient * x}
    if turned:
        moved = {
            "x": x * np.cos(angle) - z * np.sin(angle),
            "z": x * np.sin(angle) + z * np.cos(angle),
        }
    codes, truth = aerial.predict(points | moved).codes, points["classification"]
    assert np.mean(codes[truth == 2] == 2) > 0.97 and np.mean(codes == truth) > 0.9


@pytest.mark.parametrize(("code", "withheld"), [(1, 0), (7, 0), (18, 0), (1, 1)])
def test_a_point_far_below_has_no_effect_on_the_others(aerial, points, plain, code, withheld):
    low = {name: values[:1].copy() for name, values in points.items()}
    low["z"][0], low["classification"][0], low["intensity"][0] = -30, code, 60_000
    flags = np.append(np.zeros(len(plain.codes), int), withheld)
    found = aerial.predict(joined(points, low) | {"withheld": flags})
    assert_array_equal(found.codes[:-1], plain.codes)
    assert_allclose(found.confidence[:-1], plain.confidence, atol=1e-4)
    assert found.codes[-1] == (7 if code == 1 and not withheld else code)


def test_withheld_points_and_noise_keep_their_class_unseen(aerial, points, plain):
    """They lie a metre under the ground, where they would take its place."""
    count = len(plain.codes)
    extra = points | {"z": points["z"] - 1, "classification": np.resize([7, 18, 9], count)}
    flags = np.concatenate([np.zeros(count, bool), extra["classification"] == 9])
    found = aerial.predict(joined(points, extra) | {"Withheld": flags})
    assert_array_equal(found.codes, np.concatenate([plain.codes, extra["classification"]]))
    assert_array_equal(found.confidence, np.concatenate([plain.confidence, np.ones(count)]))


def test_a_label_of_7_is_not_noise_outside_las(aerial, points, plain):
    labelled = {name: points[name] for name in points if name != "classification"}
    is_seven = points["x"] < points["x"].min() + 9
    found = aerial.predict(labelled | {"label": is_seven * 7})
    assert_array_equal(found.codes, np.where(is_seven, 7, plain.codes))  # the network sees them


def test_kept_classes_are_still_seen(aerial, points, plain):
    water = points["x"] < points["x"].min() + 9
    found = aerial.predict(points | {"classification": np.where(water, 9, 1)}, keep=[9, 17])
    assert_array_equal(found.codes, np.where(water, 9, plain.codes))


@pytest.mark.parametrize(
    ("factor", "offset"), [(16, 0), (1 / 4096, 0), (1, -40_000), (0, 0), (0, 9)]
)
def test_intensity_on_any_scale(aerial, points, plain, factor, offset):
    with pytest.warns(sc.scans.ScanWarning, match="its intensity is unlike the training data's"):
        found = aerial.predict(points | {"intensity": points["intensity"] * float(factor) + offset})
    if factor:
        assert_allclose(found.confidence, plain.confidence, atol=1e-3)
    assert np.mean(found.codes == plain.codes) > (0.9999 if factor else 0.97)


@pytest.mark.filterwarnings("ignore:.*its density")
def test_the_ground_of_a_sparse_scan_is_found(aerial, tmp_path):
    """A point to three square metres. An export must treat such a scan just as `predict` does."""
    points = {name: values[::36] for name, values in scene(3, side=110).items()}
    found = aerial.predict(points)
    is_ground, said = points["classification"] == 2, found.codes == 2
    assert np.sum(is_ground & said) / np.sum(is_ground | said) > 0.9
    aerial.export(tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    columns = (np.column_stack([points[k] for k in keys]) for keys in ("xyz", aerial.attributes))
    classes = served.serve(next(columns), np.float32(next(columns)))["classes"]
    assert np.mean(classes == found.codes) > 0.999


def test_a_density_unlike_the_training_datas(aerial, points):
    with pytest.warns(sc.scans.ScanWarning, match="its density is unlike"):
        aerial.predict(points | {axis: points[axis] * 50 for axis in "xyz"})


@pytest.mark.parametrize(
    ("system", "point_format", "across", "up"),
    [
        ("EPSG:26910+6360", 6, 1, FOOT),
        ("EPSG:2263", 6, FOOT, FOOT),
        ("EPSG:2992", 3, 0.3048, 0.3048),
    ],
)
@no_warning
def test_stated_units_are_converted(
    aerial, points, plain, tmp_path, system, point_format, across, up
):
    scaled = {
        axis: points[axis] / unit for axis, unit in zip("xyz", (across, across, up), strict=True)
    }
    path = write_las(tmp_path / "a.las", points | scaled, point_format, pyproj.CRS(system), 1e-6)
    found = [aerial.predict(each) for each in (path, laspy.read(path), sc.io.read_points(path))]
    if up != FOOT:
        found.append(aerial.predict(points | scaled, unit=("foot", "foot")))
    for each in found:
        assert_array_equal(each.codes, plain.codes)
        assert_allclose(each.confidence, plain.confidence, atol=0.01)


@no_warning
def test_units_in_the_names_of_columns(aerial, points, plain, tmp_path):
    axes = {
        "X (mm)": points["x"] * 1000,
        "Y [mm]": points["y"] * 1000,
        "Z (ft)": points["z"] / 0.3048,
    }
    columns = axes | {name: points[name] for name in aerial.attributes}
    paths = (point_files.write(tmp_path / name, as_records(columns)) for name in ("a.csv", "a.npy"))
    for form in (columns, *paths):
        assert_array_equal(aerial.predict(form).codes, plain.codes)


@no_warning
def test_depths_are_turned_into_heights(aerial, points, plain, tmp_path):
    crs = pyproj.CRS("EPSG:2154+5715")
    path = write_las(tmp_path / "a.las", points | {"z": -points["z"]}, crs=crs, scale=0.001)
    for options in ({}, {"unit": "metre"}):
        assert_array_equal(aerial.predict(sc.io.read_points(path), **options).codes, plain.codes)


def test_a_damaged_system_is_refused_until_the_unit_is_given(aerial, points, plain, tmp_path):
    feet = points | {axis: points[axis] / 0.3048 for axis in "xyz"}
    las = laspy.read(write_las(tmp_path / "a.las", feet, scale=1e-6))
    las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(pyproj.CRS(2992).to_wkt()[:300]))
    las.write(path := tmp_path / "a.las")
    for form in (path, las, sc.io.read_points(path)):
        with pytest.raises(ValueError, match="coordinate system is damaged .* --unit"):
            aerial.predict(form)
    assert_array_equal(aerial.predict(path, unit="foot").codes, plain.codes)


def test_a_map_that_stretches_is_refused(aerial, points, tmp_path):
    north = points | {"y": points["y"] - 6_277_500 + 8_399_738}  # 60 degrees
    path = write_las(tmp_path / "a.las", north, crs=pyproj.CRS(3857))
    for form, unit in ((path, "metre"), (laspy.read(path), None), (sc.io.read_points(path), None)):
        with pytest.raises(ValueError, match="2.00 times as long .* Reproject it"):
            aerial.predict(form, unit=unit)


def test_a_unit_that_contradicts_the_files(aerial, points, plain, tmp_path):
    path = write_las(tmp_path / "a.las", points, crs=pyproj.CRS(2992), scale=0.001)
    with pytest.warns(sc.scans.ScanWarning, match="a.las: states another unit"):
        assert_array_equal(aerial.predict(path, unit="metre").codes, plain.codes)


def test_a_classifier_can_be_pickled(aerial, points, plain):
    copy = pickle.loads(pickle.dumps(aerial))
    assert copy.describe() == aerial.describe()
    tf.nest.map_structure(assert_array_equal, copy.predict(points), plain)


@no_warning
def test_an_unknown_unit_is_no_unit(aerial, points, tmp_path):
    las = laspy.read(write_las(tmp_path / "a.las", points))
    las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('LOCAL_CS["site",UNIT["unknown",1]]'))
    las.write(tmp_path / "b.las")
    assert_array_equal(*(aerial.predict(tmp_path / name).codes for name in ("a.las", "b.las")))


@pytest.mark.parametrize("system", [4326, 4978, None])
def test_degrees_are_refused(aerial, points, tmp_path, system):
    degrees = {"x": points["x"] / 1.1e5, "y": points["y"] / 1.1e5}
    crs, scale = system and pyproj.CRS(system), (1e-7, 1e-7, 0.01)
    path = write_las(tmp_path / "a.las", points | degrees, crs=crs, scale=scale)
    for use in (aerial.predict, aerial.evaluate, lambda x: sc.scans.train(x, aerial.classes)):
        with pytest.raises(ValueError, match="a.las: .*(degrees|geocentric).* Reproject it"):
            use(path)


@pytest.mark.filterwarnings("ignore:.*its density")
def test_tiles_agree_with_the_whole_only_with_their_margins(aerial, monkeypatch):
    """Confidences show a seam where classes hardly do. The scan is thinned, to be quick."""
    points = {name: values[::6] for name, values in scene(2, side=140).items()}
    engine, sizes, limit = aerial._engine, [], 2e-6
    whole = aerial.predict(points)
    context = dataclasses.replace(engine.features.context, tile_share=1)
    monkeypatch.setattr(engine.features, "context", context)
    monkeypatch.setattr(engine.features, "tile_share", 1)

    def differences():
        tiled = aerial.predict(points, tile_points=30_000)
        return np.mean(np.abs(tiled.confidence - whole.confidence))

    for name in ("_context", "_labels"):
        traced = getattr(engine, name)
        monkeypatch.setattr(engine, name, lambda *x, f=traced: sizes.append(len(x[0])) or f(*x))
    assert differences() < limit
    assert len(sizes) >= 4 and max(sizes) <= 30_000
    for without_margin in (
        ("tf_sparseconv.scans._inference.engine._MARGIN", 0),
        (engine.features, "context", dataclasses.replace(context, margin=0)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(*without_margin)
            assert differences() > limit


def test_scores_are_those_of_the_predicted_codes(aerial, points, plain, tmp_path):
    truth = points["classification"].copy()
    truth[::7], truth[1::7] = 9, np.where(truth[1::7] == 5, 3, 1)
    path = write_las(tmp_path / "a.las", points | {"classification": truth})
    scores = aerial.evaluate([points | {"classification": truth}, path])
    assert list(scores.by_file) == ["files[0]", str(path)]
    assert_array_equal(scores.confusion, sum(each.confusion for each in scores.by_file.values()))

    first, scored = scores.by_file["files[0]"], truth != 9
    true, said = np.where(truth == 3, 5, truth)[scored], plain.codes[scored]
    expected = [
        np.sum((true == c) & (said == c)) / np.sum((true == c) | (said == c)) for c in (1, 2, 5, 6)
    ]
    assert list(first.iou.values())[:4] == pytest.approx(expected)
    assert (first.mean_iou, first.accuracy) == pytest.approx(
        (np.mean(expected), np.mean(true == said))
    )
    assert first.confusion[0, 1] == np.sum((true == 1) & (said == 2)) > 0
    with pytest.raises(ValueError, match="no point in them has a code"):
        aerial.evaluate(points | {"classification": truth * 0})


def test_noise_is_scored_but_left_out_of_the_mean(aerial, points):
    truth = points["classification"].copy()
    truth[::500] = 7
    scores = aerial.evaluate(points | {"classification": truth})
    assert scores.noise == ("low_noise", "high_noise") and scores.iou["low_noise"] == 0
    assert scores.mean_iou == pytest.approx(np.nanmean(list(scores.iou.values())[:4]))


def test_a_class_that_neither_side_has_is_left_out():
    scores = sc.scans.Scores(("a", "b", "c"), np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0]]))
    lines = str(scores).splitlines()
    assert [line.split()[1] for line in lines[1:4]] == ["0.500", "0.500", "-"]
    assert [line.split()[-1] for line in lines[4:]] == ["0.500", "0.667"]
    assert scores.as_dict()["iou"] == {"a": 0.5, "b": 0.5, "c": None}


@needs_data
@pytest.mark.filterwarnings("ignore::tf_sparseconv.scans.ScanWarning")
def test_ground_on_a_site_left_out_of_training(monkeypatch):
    scores = load_aerial_once(monkeypatch.setattr).evaluate(DATA / "sites" / "nebraska_feet.las")
    assert scores.iou["ground"] > 0.98
    las = laspy.read(DATA / "sites" / "nebraska_feet.las")
    codes, confidence = sc.scans.load("aerial").predict(las)
    right = codes == np.where(np.isin(las.classification, [3, 4]), 5, las.classification)
    assert confidence[right].mean() > confidence[~right].mean() + 0.05
