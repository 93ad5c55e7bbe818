"""The command, on generated scans and on real ones."""

import shutil
import subprocess
import sys

import keras
import laspy
import numpy as np
import point_files
import pyproj
import pytest
import tensorflow as tf
from helpers import DATA, EMULATED, assert_close, needs_data
from numpy.testing import assert_array_equal
from scans import CLASSES, classes_in, records_of, run, shrink_training, write_scan

import tf_sparseconv as sc
from tf_sparseconv.cli import _commands, _crops, _features, _inference
from tf_sparseconv.cli._classes import confusion, parse_classes, report
from tf_sparseconv.io import _arrays, _las, _pcd, _ply, _text


def train(folder, output, *more):
    return run("train", folder / "a.laz", *CLASSES, "--voxel-size", 0.5, "--output", output, *more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_scan(folder / "a.laz", 0, crs=pyproj.CRS(2154))
    write_scan(folder / "b.las", 1, point_format=6)
    # Fifty steps are too many to emulate. The tests then predict on the emulated GPU.
    with pytest.MonkeyPatch.context() as patch, tf.device("CPU" if EMULATED else None):
        patch.setattr(_crops, "_CROPS", 1)  # the network stays whole: its reach matters to tiles
        assert train(folder, folder / "m.keras", "--steps", 50) == 0
    for name in ("a.laz", "b.las", "m.keras"):
        content = (folder / name).read_bytes()
        (folder / f"cut-{name}").write_bytes(content[: len(content) // 2])
        (folder / f"empty-{name}").touch()
    laspy.create().write(folder / "no-points.las")
    (folder / "link.las").symlink_to(folder / "b.las")
    (folder / "nothing").mkdir()
    (folder / "a.bin").write_bytes(bytes(16))
    (folder / "plain.xyz").write_text("1 2 3 4\n")
    (folder / "words.csv").write_text("x,y,z,class\n1,2,3,tree\n")
    (folder / "gaps.csv").write_text("x,y,z,intensity,class\n1,2,3,,2\n")
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(folder / "other.keras")
    return folder


@pytest.fixture(scope="module")
def classifier(folder):
    return _inference.Classifier(keras.models.load_model(folder / "m.keras"))


@pytest.fixture
def predict(folder, classifier, monkeypatch):
    """Spares each run the seconds that loading and tracing take, and reads in small pieces."""
    monkeypatch.setattr(_commands, "read_model", lambda _: None)
    monkeypatch.setattr(_commands, "Classifier", lambda _: classifier)
    for module in (_las, _arrays, _ply, _pcd, _text):
        monkeypatch.setattr(module, "CHUNK_ROWS", 7000)
    return lambda *arguments: run("predict", folder / "m.keras", *arguments)


@pytest.fixture
def expected(folder, predict, tmp_path_factory):
    """The codes for b.las."""
    output = tmp_path_factory.mktemp("expected") / "b.las"
    assert predict(folder / "b.las", output) == 0
    return classes_in(output)


def assert_only_classes_differ(source, written):
    before, after = laspy.read(source), laspy.read(written)
    before.classification = after.classification
    assert before.points.array.tobytes() == after.points.array.tobytes()
    for name in (
        "mins",
        "maxs",
        "scales",
        "offsets",
        "number_of_points_by_return",
        "creation_date",
    ):
        np.testing.assert_array_equal(getattr(after.header, name), getattr(before.header, name))
    for name in ("version", "uuid", "generating_software", "system_identifier", "file_source_id"):
        assert getattr(after.header, name) == getattr(before.header, name)
    records = [
        [v.record_data_bytes() for v in [*x.vlrs, *(x.evlrs or [])]] for x in (before, after)
    ]
    assert records[0] == records[1]


@pytest.mark.parametrize(("source", "output"), [("b.las", "é out.LAZ"), ("a.laz", "out.las")])
def test_predict(folder, tmp_path, source, output):
    plot = tmp_path / "plot.png"
    assert (
        run("predict", folder / "m.keras", folder / source, tmp_path / output, "--plot", plot) == 0
    )
    assert_only_classes_differ(folder / source, tmp_path / output)
    truth, written = (
        np.array(laspy.read(p).classification) for p in (folder / source, tmp_path / output)
    )
    assert np.mean(truth == written) > 0.95
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.iterdir())) == 2


@needs_data
@pytest.mark.parametrize(
    "name", ["lambert93_las14.las", "single_point.laz", "autzen_trim_feet.laz"]
)
def test_predict_on_real_files(predict, tmp_path, capsys, name):
    assert predict(DATA / "formats" / name, tmp_path / name) == 0
    assert_only_classes_differ(DATA / "formats" / name, tmp_path / name)
    assert ("its unit is the foot" in capsys.readouterr().err) == ("feet" in name)


@pytest.mark.parametrize("point_format", [3, 6])  # which state it as GeoTIFF keys, and as WKT
@pytest.mark.parametrize(("system", "warns"), [(2154, False), (2992, True), (2263, True)])
def test_feet_get_a_warning(predict, tmp_path, capsys, point_format, system, warns):
    source = write_scan(tmp_path / "a.las", 0, point_format, side=3, crs=pyproj.CRS(system))
    assert predict(source, tmp_path / "b.las") == 0
    assert ("is the foot, but the model's is the metre" in capsys.readouterr().err) == warns


def test_tiles_agree_with_the_whole(predict, classifier, tmp_path, monkeypatch):
    source = write_scan(tmp_path / "a.las", 2, side=90)
    assert predict(source, tmp_path / "whole.las") == 0
    sizes, traced = [], classifier._traced
    monkeypatch.setattr(classifier, "_traced", lambda *x: sizes.append(len(x[0])) or traced(*x))
    assert predict(source, tmp_path / "tiled.las", "--tile-points", 50_000) == 0
    assert len(sizes) > 4 and max(sizes) <= 50_000
    assert_only_classes_differ(source, tmp_path / "tiled.las")
    tiled = classes_in(tmp_path / "tiled.las")
    assert np.mean(tiled == classes_in(tmp_path / "whole.las")) >= 0.99
    assert np.mean(tiled == classes_in(source)) > 0.9


def test_a_folder_goes_on_past_a_bad_file(folder, predict, expected, tmp_path, capsys):
    scans, output = tmp_path / "scans", tmp_path / "out"
    scans.mkdir()
    for source, name in (("cut-a.laz", "a.laz"), ("b.las", "b.LAS"), ("a.laz", "c.laz")):
        shutil.copy(folder / source, scans / name)
    (scans / "._b.las").touch()
    (scans / "notes.md").touch()
    assert predict(scans, output) == 1
    assert sorted(path.name for path in output.iterdir()) == ["b.LAS", "c.laz"]
    assert_array_equal(classes_in(output / "b.LAS"), expected)
    first, last = capsys.readouterr().err.splitlines()
    assert "a.laz: is empty, truncated" in first and "1 of 3 files" in last
    (scans / "a.laz").unlink()
    assert predict(scans, output, "--plot", tmp_path / "all.png") == 0
    assert (tmp_path / "all.png").exists()


@pytest.mark.parametrize("field", ["Label", None])
@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS)
def test_other_formats(folder, predict, expected, tmp_path, suffix, encoding, field):
    """The copy has the very bytes that would have been written with the right codes."""

    def written(name, codes, unplaced):
        columns = {"row": np.arange(len(codes), dtype=np.int32)}
        if field or name == "wanted":
            columns[field or "classification"] = codes.astype(np.int8 if field else np.uint8)
        records = records_of(folder / "b.las", **columns)
        records = np.insert(records, 5, (np.nan, 0, 0, 0, unplaced)[: len(records.dtype)])
        return point_files.write(tmp_path / f"{name}{suffix}", records, encoding)

    source, output = written("source", np.full(len(expected), -1), 9), tmp_path / f"out{suffix}"
    wanted = written("wanted", expected, 9 if field else 0)
    assert predict(source, output) == 0
    if suffix != ".pcd":
        assert output.read_bytes() == wanted.read_bytes()
        return
    ours, theirs = map(sc.io.read_points, (output, wanted))  # the compression may differ
    assert_array_equal(ours.positions, theirs.positions)
    tf.nest.map_structure(assert_array_equal, ours.attributes, theirs.attributes)
    assert ours.dropped == 1 and b"VIEWPOINT 1.5 " in output.read_bytes()


def test_columns_without_names(folder, predict, expected, tmp_path):
    positions = sc.io.read_points(folder / "b.las").positions
    np.save(tmp_path / "a.npy", np.asfortranarray(positions))
    assert predict(tmp_path / "a.npy", tmp_path / "b.npy") == 0
    assert_array_equal(np.load(tmp_path / "b.npy"), np.column_stack([positions, expected]))

    def text(codes):
        rows = zip(positions.tolist(), codes, strict=True)
        lines = (f'{x};{y};{z};{code};"a; b"\r\n' for (x, y, z), code in rows)
        return f"\ufeffA title\r\n\r\n{''.join(lines)}".replace(".", ",").encode()

    (tmp_path / "a.txt").write_bytes(text(expected * 0))
    assert predict(tmp_path / "a.txt", tmp_path / "b.txt", "--class-field", "column_4") == 0
    assert (tmp_path / "b.txt").read_bytes() == text(expected)


def test_a_column_too_narrow_for_the_codes(
    folder, predict, classifier, tmp_path, monkeypatch, capsys
):
    classes = [*classifier.model.classes[:2], {"name": "building", "codes": [200]}]
    monkeypatch.setattr(classifier.model, "classes", classes)
    narrow = records_of(folder / "a.laz", label=classes_in(folder / "a.laz").astype(np.int8))
    for source in (folder / "a.laz", point_files.write(tmp_path / "a.ply", narrow)):
        assert predict(source, tmp_path / f"out{source.suffix}") == 1
    errors = capsys.readouterr().err
    assert "codes up to 31, but the model writes 200" in errors and "up to 127" in errors


def test_export_gives_the_codes_that_predict_writes(folder, expected, tmp_path):
    assert run("export", folder / "m.keras", tmp_path / "served") == 0
    positions = sc.io.read_points(folder / "b.las").positions
    served = tf.saved_model.load(tmp_path / "served")
    classes = served.serve(positions, np.zeros((len(positions), 3), np.float32))["classes"]
    assert np.mean(classes.numpy() == expected) > 0.999  # a tie can fall either way


def test_features_of_points_on_a_voxels_edge_are_the_same_in_a_graph():
    """A graph multiplies by the voxel size's reciprocal, which can cross the edge."""
    positions = tf.constant(np.arange(900)[:, None] * [0, 0, 0.01])

    def features(positions):
        return _features.voxelize(positions, tf.ones([900, 3]), tf.ones(900), 0.1)[1].features

    assert_close(tf.function(features)(positions), features(positions), 1e-9)


def test_the_model_carries_its_settings(folder):
    model = keras.models.load_model(folder / "m.keras")
    assert (model.voxel_size, model.classes[1]) == (0.5, {"name": "vegetation", "codes": [5, 3]})
    assert model.unit == "metre"
    assert "log_height" in [feature["name"] for feature in model.features]


def test_scores_and_classes():
    classes = parse_classes(["a = 1, 2", "b=3", "c=4"])
    assert [each["codes"] for each in classes] == [[1, 2], [3], [4]]
    lines = report(
        confusion(np.array([0, 0, 1, -1]), np.array([0, 1, 1, 0]), 3), classes
    ).splitlines()
    assert [line.split()[1] for line in lines[1:4]] == ["0.500", "0.500", "-"]
    assert [line.split()[-1] for line in lines[4:]] == ["0.500", "0.667"]


TRAIN = "--voxel-size 0.5 --output new.keras --classes"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"train gone.laz {TRAIN} a=2 b=5", "gone.laz: No such file"),
        (f"train empty-a.laz {TRAIN} a=2 b=5", "empty-a.laz: is empty"),
        (f"train cut-a.laz {TRAIN} a=2 b=5", "cut-a.laz: is empty, truncated"),
        (f"train a.laz {TRAIN} a=2 b=5 --validate cut-b.las", "cut-b.las: is empty, truncated"),
        (f"train a.laz {TRAIN} a=2 b", "--classes: expected NAME=CODE"),
        (f"train a.laz {TRAIN} a=2 b=256", "--classes: expected NAME=CODE"),
        (f"train a.laz {TRAIN} a=2 b=2", "code 2 is given twice"),
        (f"train a.laz {TRAIN} a=2", "at least two"),
        (f"train a.laz {TRAIN} a=2 water=9", "no training point has a code of water"),
        (f"train a.laz {TRAIN} a=2 b=5 --voxel-size 0,5", "--voxel-size: expected a positive"),
        (f"train a.laz {TRAIN} a=2 b=5 --voxel-size 1e-9", "outside int32"),
        (f"train a.laz {TRAIN} a=2 b=5 --output m.h5", "ends in .keras"),
        (f"train a.laz {TRAIN} a=2 b=5 --output gone/m.keras", "folder does not exist"),
        (f"train nothing {TRAIN} a=2 b=5", "nothing: has no file whose name ends in"),
        (f"train a.bin {TRAIN} a=2 b=5", "a.bin: expected a format that can hold classes"),
        (f"train plain.xyz {TRAIN} a=2 b=5", "--class-field. It has x, y, z, column_4"),
        (f"train words.csv {TRAIN} a=2 b=5", "expected class to hold one number"),
        (f"train gaps.csv {TRAIN} a=2 b=5", "no finite value for intensity"),
        ("predict m.keras b.las new.ply", "ends in .las or .laz"),
        ("predict m.keras . .", "will not be overwritten"),
        ("predict m.keras . b.las", "expected a folder"),
        ("export m.keras .", "exists"),
        ("predict m.keras b.las b.las", "will not be overwritten"),
        ("predict m.keras b.las link.las", "will not be overwritten"),
        ("predict m.keras no-points.las new.las", "has no points"),
        ("predict m.keras cut-b.las new.las", "truncated"),
        ("predict gone.keras b.las new.las", "gone.keras: No such file"),
        ("predict cut-m.keras b.las new.las", "cut-m.keras: is empty, truncated"),
        ("predict other.keras b.las new.las", "was not made by"),
    ],
)
def test_errors_take_one_line_and_change_nothing(folder, monkeypatch, capsys, command, message):
    monkeypatch.chdir(folder)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    assert run(*command.split()) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


@pytest.mark.parametrize("module", ["laspy", "matplotlib.figure"])
def test_a_missing_extra(folder, tmp_path, monkeypatch, capsys, module):
    monkeypatch.setitem(sys.modules, module, None)
    outputs = tmp_path / "out.las", "--plot", tmp_path / "out.png"
    assert run("predict", folder / "m.keras", folder / "b.las", *outputs) == 1
    assert "extra `io`" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(folder, predict, tmp_path, monkeypatch):
    output = shutil.copy(folder / "a.laz", tmp_path / "out.laz")

    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(laspy.LasWriter, "write_evlrs", fail)
    assert predict(folder / "b.las", output) == 1
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == (folder / "a.laz").read_bytes()


def test_demo_needs_no_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shrink_training(1, monkeypatch.setattr)
    for module in ("laspy", "matplotlib", "pyproj"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run("demo", "--steps", 2) == 0
    assert "mean IoU" in capsys.readouterr().out


def test_as_a_program(tmp_path):
    program = [sys.executable, "-m", "_tf_sparseconv_command"]
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    assert "agrees with dense" in subprocess.run([*program, "info", "--check"], **options).stdout
    failed = subprocess.run([*program, "predict", "m.keras", "a.laz", "b.laz"], **options)
    assert failed.returncode == 1
    assert (
        failed.stderr.splitlines()[-1] == "tf-sparseconv: error: a.laz: No such file or directory."
    )
