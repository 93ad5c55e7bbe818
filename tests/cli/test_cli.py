"""The command, on generated scans and on real ones. Most tests use the shipped model."""

import json
import os
import pty
import shutil
import subprocess
import sys

import keras
import laspy
import numpy as np
import point_files
import pytest
import tensorflow as tf
from helpers import DATA, ROOT, needs_data
from numpy.testing import assert_array_equal
from scans import (
    as_records,
    classes_in,
    load_aerial_once,
    run,
    scene,
    shrink_training,
    write_las,
    write_scan,
)

import tf_sparseconv as sc
from tf_sparseconv.cli._commands import parse_classes
from tf_sparseconv.io import _columns, _las_copy

SIDE = 18
FOR_AERIAL = "intensity", "return_number", "number_of_returns"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_scan(folder / "a.laz", 0, side=SIDE)
    write_scan(folder / "b.las", 1, point_format=6, side=SIDE)
    shutil.copy(ROOT / "tests/promises/stored/0.1/command.keras", folder / "m.keras")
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


@pytest.fixture(autouse=True)
def aerial(monkeypatch):
    monkeypatch.setattr(_columns, "CHUNK_ROWS", 1500)
    return load_aerial_once(monkeypatch.setattr)


def predict(*arguments):
    return run("predict", "aerial", *arguments)


@pytest.fixture
def expected(folder, aerial):
    """The codes for b.las."""
    return aerial.predict(folder / "b.las").codes


@pytest.fixture
def of_positions(folder, aerial):
    """The codes for b.las without its attributes."""
    with pytest.warns(sc.scans.ScanWarning, match="has no "):
        return aerial.predict(laspy.read(folder / "b.las").xyz).codes


def records_of(path, **more):
    las = laspy.read(path)
    return as_records({name: np.array(las[name]) for name in "xyz"} | more)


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
def test_predict(folder, tmp_path, capsys, source, output):
    plot = tmp_path / "plot.png"
    assert predict(folder / source, tmp_path / output, "--plot", plot) == 0
    assert_only_classes_differ(folder / source, tmp_path / output)
    assert np.mean(classes_in(folder / source) == classes_in(tmp_path / output)) > 0.9
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert len(list(tmp_path.iterdir())) == 2 and not capsys.readouterr().err


@needs_data
@pytest.mark.parametrize("name", ["lambert93_las14.las", "single_point.laz"])
def test_predict_on_real_files(tmp_path, name):
    assert predict(DATA / "formats" / name, tmp_path / name) == 0
    assert_only_classes_differ(DATA / "formats" / name, tmp_path / name)


def test_a_folder_goes_on_past_a_bad_file_and_a_readme(folder, expected, tmp_path, capsys):
    scans, output = tmp_path / "scans", tmp_path / "out"
    scans.mkdir()
    for source, name in (("cut-a.laz", "a.laz"), ("b.las", "b.LAS"), ("a.laz", "c.laz")):
        shutil.copy(folder / source, scans / name)
    (scans / "._b.las").touch()
    (scans / "notes.md").touch()
    (scans / "readme.txt").write_text("Flown in May 2021, at 900 m.\nAsk Ann for more.\n")
    assert predict(scans, output) == 1
    assert sorted(path.name for path in output.iterdir()) == ["b.LAS", "c.laz"]
    assert_array_equal(classes_in(output / "b.LAS"), expected)
    note, first, last = capsys.readouterr().err.splitlines()
    assert "warning" in note and "readme.txt: is not a point file" in note
    assert "a.laz: is truncated" in first and "1 of 3 files" in last

    (scans / "a.laz").unlink()
    (output / "c.laz").unlink()
    as_from_a_shell = sorted(scans.glob("[!.]*"))
    assert predict(*as_from_a_shell, output, "--skip-existing", "--plot", tmp_path / "a.png") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "Skipped",
        "Wrote",
        "Drew",
    ]


def test_a_terminal_gets_a_progress_bar(folder, tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(terminal, "w") as errors, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", errors)
        assert predict(folder / "a.laz", tmp_path / "a.laz") == 0
        shown = os.read(screen, 2**16)
    os.close(screen)
    assert b"Classifying" in shown and b"%" in shown


@pytest.mark.parametrize("field", ["classification", "Predicted"])
def test_keep_confidence_and_a_new_dimension(aerial, tmp_path, capsys, field):
    points = scene(1, SIDE)
    rows = np.arange(len(points["x"]))
    points["classification"] = before = np.select([rows < 5, rows < 10, rows < 20], [7, 9, 17], 0)
    source, output = (
        write_las(tmp_path / "a.laz", points | {"withheld": rows == 20}),
        tmp_path / "b.laz",
    )
    assert predict(source, output, "--keep", 9, 17, "--confidence", "--class-field", field) == 0
    assert "21 left as they were" in capsys.readouterr().out
    written, wanted = laspy.read(output), aerial.predict(source, keep=[9, 17])
    assert_array_equal(written[field][:21], before[:21])
    assert np.all(np.array(written[field])[21:] > 0)
    assert_array_equal(written[field], wanted.codes)
    assert_array_equal(written["confidence"], wanted.confidence)
    assert_array_equal(written.depth, rows)
    if field == "Predicted":
        assert_array_equal(written.classification, before)


@pytest.mark.parametrize("field", ["Label", None])
@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS)
def test_other_formats(folder, of_positions, tmp_path, suffix, encoding, field):
    """The copy has the very bytes that would have been written with the right codes."""

    def written(name, codes, unplaced):
        columns = {"row": np.arange(len(codes), dtype=np.int32)}
        if field or name == "wanted":
            columns[field or "classification"] = codes.astype(np.int8 if field else np.uint8)
        records = records_of(folder / "b.las", **columns)
        records = np.insert(records, 5, (np.nan, 0, 0, 0, unplaced)[: len(records.dtype)])
        return point_files.write(tmp_path / f"{name}{suffix}", records, encoding)

    source, output = written("source", np.full(len(of_positions), -1), 9), tmp_path / f"out{suffix}"
    wanted = written("wanted", of_positions, 9 if field else 0)
    assert predict(source, output) == 0
    if suffix != ".pcd":
        assert output.read_bytes() == wanted.read_bytes()
        return
    ours, theirs = map(sc.io.read_points, (output, wanted))  # the compression may differ
    assert_array_equal(ours.positions, theirs.positions)
    tf.nest.map_structure(assert_array_equal, ours.attributes, theirs.attributes)
    assert ours.dropped == 1 and b"VIEWPOINT 1.5 " in output.read_bytes()


def test_columns_without_names(folder, of_positions, tmp_path):
    positions = sc.io.read_points(folder / "b.las").positions
    np.save(tmp_path / "a.npy", np.asfortranarray(positions))
    assert predict(tmp_path / "a.npy", tmp_path / "b.npy") == 0
    assert_array_equal(np.load(tmp_path / "b.npy"), np.column_stack([positions, of_positions]))

    def text(codes):
        rows = zip(positions.tolist(), codes, strict=True)
        lines = (f'{x};{y};{z};{code};"a; b"\r\n' for (x, y, z), code in rows)
        return f"\ufeffA title\r\n\r\n{''.join(lines)}".replace(".", ",").encode()

    (tmp_path / "a.txt").write_bytes(text(of_positions * 0))
    assert predict(tmp_path / "a.txt", tmp_path / "b.txt", "--class-field", "column_4") == 0
    assert (tmp_path / "b.txt").read_bytes() == text(of_positions)


def test_a_column_too_narrow_for_the_codes(folder, aerial, tmp_path, monkeypatch, capsys):
    classes = [*aerial.model.classes[:3], {"name": "building", "codes": [200]}]
    monkeypatch.setattr(aerial.model, "classes", classes)
    narrow = records_of(folder / "a.laz", label=classes_in(folder / "a.laz").astype(np.int8))
    for source in (folder / "a.laz", point_files.write(tmp_path / "a.ply", narrow)):
        assert predict(source, tmp_path / f"out{source.suffix}") == 1
    errors = capsys.readouterr().err
    assert "codes up to 31, but 200 is to be written" in errors and "up to 127" in errors


def test_export_gives_the_codes_that_predict_writes(folder, expected, tmp_path):
    assert run("export", "aerial", tmp_path / "served", "--mask") == 0
    points = sc.io.read_points(folder / "b.las")
    features = np.column_stack([points.attributes[name] for name in FOR_AERIAL]).astype(np.float32)
    served = tf.saved_model.load(tmp_path / "served")
    with_noise = np.r_[points.positions, points.positions - [0, 0, 1]], np.r_[features, features]
    result = served.serve(*with_noise, np.repeat([True, False], len(features)))
    classes, of_noise = result["classes"].numpy().reshape(2, -1)
    assert np.mean(classes == expected) > 0.999  # a tie can fall either way
    assert np.all(of_noise == -1)


def test_evaluate(folder, expected, tmp_path, capsys):
    files, report, plot = (
        (folder / "a.laz", folder / "b.las"),
        tmp_path / "s.json",
        tmp_path / "s.png",
    )
    assert run("evaluate", "aerial", *files, "--json", report, "--plot", plot) == 0
    scores, printed = json.loads(report.read_text()), capsys.readouterr().out
    second = scores["by_file"][str(files[1])]
    assert second["accuracy"] == pytest.approx(np.mean(expected == classes_in(files[1])))
    assert np.sum(scores["confusion"]) == 2 * len(expected)
    lines = [line.split() for line in printed.splitlines()]
    assert ["mean", "IoU", f"{scores['mean_iou']:.3f}"] in lines
    assert ["ground", *(f"{count:,}" for count in scores["confusion"][1])] in lines
    assert [str(files[1]), f"{second['mean_iou']:.3f}"] in [line[:1] + line[-1:] for line in lines]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_info_of_a_model(folder, capsys):
    assert run("info", "aerial") == run("info", folder / "m.keras") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "classes other=1 ground=2 vegetation=5,3,4 building=6 low_noise=7 high_noise=18" in lines
    assert f"attributes {', '.join(FOR_AERIAL)}" in lines
    assert {"voxel size 0.5", "unit metre", "unit not recorded", "attributes none"} <= set(lines)


def test_classes_as_users_type_them():
    assert parse_classes(["a = 1, 2", "b=3", "c=4"]) == {"a": [1, 2], "b": [3], "c": [4]}


TRAIN = "--voxel-size 0.5 --output new.keras --classes"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"train gone.laz {TRAIN} a=2 b=5", "gone.laz: No such file"),
        (f"train empty-a.laz {TRAIN} a=2 b=5", "empty-a.laz: is empty"),
        (f"train cut-a.laz {TRAIN} a=2 b=5", "cut-a.laz: is truncated"),
        (f"train a.laz {TRAIN} a=2 b=5 --validate cut-b.las", "cut-b.las: is truncated"),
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
        (f"train a.laz {TRAIN} a=2 a=5", "name a is given twice"),
        (f"train a.laz {TRAIN} a=2 b=5 --attributes nir", "a.laz: has no nir"),
        (f"train a.laz {TRAIN} a=2 b=5 --attributes rgb", "red is the same for every"),
        (f"train a.laz {TRAIN} a=2 b=5 --attributes Classification", "holds the classes"),
        (f"train a.laz {TRAIN} a=2 b=5 --start-from m.keras", "cannot be fine-tuned"),
        ("train a.laz --output new.keras", "--classes: expected at least two"),
        ("evaluate aerial plain.xyz", "has no column named classification"),
        ("evaluate aerial a.laz --json gone/s.json", "folder does not exist"),
        ("evaluate aerial a.laz --json b.las", "ends in .json"),
        ("info b.las", "not a .keras file"),
        ("predict aerial b.las new.las --keep 300", "a code from 0 to 255"),
        ("predict aerial b.las new.las --keep 9 --reclassify 9", "both name the code 9"),
        ("predict aerial b.las new.las --unit mile", "unit: expected metre, foot"),
        ("predict aerial b.las new.las --workers 2 --scheduler x", "not allowed with"),
        ("predict aerial b.las new.copc.laz", "Name it new.laz"),
        ("predict aerial b.las new.ply", "ends in .las or .laz"),
        ("predict aerial . .", "will not be overwritten"),
        ("predict aerial . b.las", "expected a folder"),
        ("export aerial .", "exists"),
        ("predict aerial b.las b.las", "will not be overwritten"),
        ("predict aerial b.las link.las", "will not be overwritten"),
        ("predict aerial no-points.las new.las", "has no points"),
        ("predict aerial cut-b.las new.las", "truncated"),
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


@pytest.mark.parametrize(
    ("module", "extra"), [("laspy", "io"), ("matplotlib.figure", "io"), ("distributed", "dask")]
)
def test_a_missing_extra(folder, tmp_path, monkeypatch, capsys, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    outputs = tmp_path / "out.las", "--plot", tmp_path / "out.png"
    assert predict(folder / "b.las", *outputs, *["--workers", 2] * (extra == "dask")) == 1
    assert f"extra `{extra}`" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(folder, tmp_path, monkeypatch):
    output = shutil.copy(folder / "a.laz", tmp_path / "out.laz")

    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(_las_copy, "_copy_rest", fail)
    assert predict(folder / "b.las", output, "--overwrite") == 1
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == (folder / "a.laz").read_bytes()


def test_demo_needs_no_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shrink_training(1, monkeypatch.setattr)
    for module in ("laspy", "matplotlib", "pyproj"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run("demo", "--steps", 2) == 0
    assert "mean IoU" in capsys.readouterr().out


def test_demo_replaces_no_picture_that_it_was_not_given(tmp_path, monkeypatch, aerial):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sc.scans, "train", lambda *_, **__: aerial)
    (picture := tmp_path / "demo.png").write_bytes(b"mine")
    assert run("demo") == 0
    assert picture.read_bytes() == b"mine"


def test_as_a_program(tmp_path):
    program = [sys.executable, "-m", "_tf_sparseconv_command"]
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    assert "agrees with dense" in subprocess.run([*program, "info", "--check"], **options).stdout
    failed = subprocess.run([*program, "predict", "m.keras", "a.laz", "b.laz"], **options)
    assert failed.returncode == 1
    assert (
        failed.stderr.splitlines()[-1] == "tf-sparseconv: error: a.laz: No such file or directory."
    )
