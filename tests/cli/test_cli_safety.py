"""By default the command loses nothing, hides nothing, and goes on past a bad file."""

import errno
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import laspy
import numpy as np
import point_files
import pytest
from numpy.testing import assert_array_equal
from scans import as_records, classes_in, load_aerial_once, run, scene, write_las, write_scan

import tf_sparseconv as sc

SIDE = 8


@pytest.fixture(autouse=True)
def aerial(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return load_aerial_once(monkeypatch.setattr)


@pytest.fixture(scope="module")
def points():
    return scene(1, SIDE)


def predict(*arguments):
    return run("predict", "aerial", *arguments)


def write_csv(path, columns):
    return point_files.write(Path(path), as_records(columns))


def unclassified(points):
    return {name: values for name, values in points.items() if name != "classification"}


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "lost"),
    [
        ("a.las b.las", "b.las"),
        ("b.las a.las out", "out/a.las"),
        ("a.las new.las --plot a.png", "a.png"),
    ],
)
def test_nothing_is_replaced_unless_asked_for(capsys, arguments, lost):
    Path("out").mkdir()
    for seed, name in enumerate(["a.las", "b.las", "out/a.las", "a.png"]):
        write_scan(Path(name), seed, side=SIDE)
    os.chmod(lost, 0o600)
    before = files()
    assert predict(*arguments.split()) == 1
    assert f"{lost}: exists" in (error := capsys.readouterr().err) and "--overwrite" in error
    assert files() == before
    assert predict(*arguments.split(), "--overwrite") == 0
    assert [name for name in before if files()[name] != before[name]] == [lost]
    assert os.stat(lost).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("arguments", ["a.las a.las", "a.las link.las", "a.las link.las ."])
def test_an_input_is_never_replaced(capsys, arguments):
    os.link(write_scan(Path("a.las"), 0, side=SIDE), "link.las")
    assert predict(*arguments.split(), "--overwrite") == 1
    assert "is also an input" in capsys.readouterr().err


def test_a_file_that_appears_during_the_run_is_not_replaced(aerial, points):
    write_las("a.las", points)
    with pytest.raises(FileExistsError):
        aerial.predict_files("a.las", "b.las", progress=lambda _: Path("b.las").touch())
    assert files()["b.las"] == b""


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("a.las", "z", "names an axis"),
        ("a.las", "X", "names an axis"),
        ("a.csv", "Elevation (m)", "names an axis"),
        ("a.csv", "z", "names an axis"),  # the copy's heights would then be read from it
        ("a.las", "intensity", "a column that the model reads"),
        ("a.las", "depth", "holds 256, which is not a class's code"),
    ],
)
def test_classes_are_not_written_over_other_values(points, capsys, name, field, message):
    write_las("a.las", points)
    write_csv("a.csv", {key.replace("z", "Elevation (m)"): points[key] for key in points})
    assert predict(name, "out", "--class-field", field) == 1
    assert message in capsys.readouterr().err
    assert sorted(files()) == ["a.csv", "a.las"]


@pytest.mark.parametrize("field", ["class (auto)", "class"])
def test_columns_with_similar_names_stay(aerial, points, field):
    ones = np.ones(len(points["x"]), int)
    similar = {"class (manual)": ones, "class (old)": ones, "confidence (gps)": ones}
    write_csv("a.csv", unclassified(points) | similar)
    assert predict("a.csv", "b.csv", "--class-field", field, "--confidence") == 0
    written = sc.io.read_points("b.csv").attributes
    assert list(written)[-5:] == [*similar, field, "confidence"]
    assert all(np.all(written[name] == 1) for name in similar)
    assert_array_equal(written[field], aerial.predict(points).codes)


@pytest.mark.parametrize("freed", [[], [9], [7, 9, 17, 200]])
def test_codes_that_the_model_never_learnt_stay(aerial, points, freed):
    codes = np.resize(np.uint8([0, 1, 2, 3, 6, 7, 9, 17, 200]), len(points["x"]))
    write_las("a.las", points | {"classification": codes})
    assert predict("a.las", "b.las", *["--reclassify"] * bool(freed), *freed) == 0
    stays = np.isin(codes, [each for each in (7, 9, 17, 200) if each not in freed])
    blank = points | {"classification": np.where(stays & (codes == 7), 7, 0)}
    wanted = np.where(stays, codes, aerial.predict(write_las("c.las", blank)).codes)
    assert_array_equal(classes_in("b.las"), wanted)
    assert_array_equal(aerial.predict("a.las", reclassify=freed).codes, wanted)


def test_the_unit_is_given_or_shown(aerial, points, capsys):
    moved = points | {axis: points[axis] + 0.003 for axis in "xy"}  # off the voxels' edges
    write_csv("a.csv", moved | {axis: moved[axis] / 0.3048 for axis in "xyz"})
    assert predict("a.csv", "b.csv") == run("evaluate", "aerial", "a.csv") == 0
    assert capsys.readouterr().out.count("metre was assumed") == 2
    assert predict("a.csv", "c.csv", "--unit", "feet") == 0
    assert run("evaluate", "aerial", "a.csv", "--unit", "ft,ft") == 0
    assert "assumed" not in capsys.readouterr().out
    written = sc.io.read_points("c.csv").attributes["classification"]
    assert_array_equal(written, aerial.predict(moved).codes)


@pytest.fixture
def folder(points, monkeypatch):
    """Two good scans among five things that cannot be classified."""
    Path("in/locked").mkdir(parents=True)
    write_las("in/a.las", points)
    shutil.copy("in/a.las", "in/z\udce9\x1b[2J.las")  # Latin-1, and a terminal's command
    Path("in/cell.csv").write_text(f'x,y,z,note\n1,2,3,"{"n" * 140_000}"\n')
    Path("in/far.csv").write_text("x,y,z,class\n1,2,3,2\n1e12,2,3,2\n")
    Path("in/gone.las").symlink_to("nowhere")
    Path("in/loop.las").symlink_to("loop.las")
    os.mkfifo("in/pipe.csv")

    def denying(usual):  # permissions would not stop root
        def call(path, *arguments, **options):
            if path.name == "locked":
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            return usual(path, *arguments, **options)

        return call

    for method in ("iterdir", "open"):
        monkeypatch.setattr(Path, method, denying(getattr(Path, method)))


def assert_each_bad_one_is_named(printed):
    *errors, total = (line for line in printed.err.splitlines() if "error: " in line)
    names = ["cell.csv", "far.csv", "gone.las", "loop.las", "locked"]
    assert [line.split(": ")[2] for line in errors] == [f"in/{name}" for name in names]
    assert "Permission denied" in errors[-1] and "5 of 7" in total
    assert r"z\udce9\x1b[2J.las" in printed.out and "\x1b" not in printed.out + printed.err


def test_predict_goes_on_past_every_bad_file(folder, capsys):
    assert predict("in", "out") == 1
    assert_each_bad_one_is_named(capsys.readouterr())
    assert sorted(os.listdir("out")) == ["a.las", "z\udce9\x1b[2J.las"]


def test_evaluate_goes_on_past_every_bad_file(folder, points, capsys):
    assert run("evaluate", "aerial", "in", "--json", "scores.json") == 1
    assert_each_bad_one_is_named(capsys.readouterr())
    assert np.sum(json.loads(Path("scores.json").read_text())["confusion"]) == 2 * len(points["x"])


def test_an_unforeseen_error_fails_only_its_file(aerial, points, monkeypatch):
    monkeypatch.setattr(aerial._engine, "classify", lambda *_: {}["key"])
    with pytest.raises(sc.scans.FilesFailed, match="a.las: KeyError.*\nb.las: KeyError"):
        aerial.predict_files([write_las(name, points) for name in ("a.las", "b.las")], "out")


def test_names_do_not_break_a_picture(aerial, points, monkeypatch, capsys):
    classes = [{"name": "a\x1b", "codes": [1]}, *aerial.model.classes[1:]]
    monkeypatch.setattr(aerial.model, "classes", classes)
    source = write_las("\udce9\x1b.las", points)
    assert predict(source, "b.las", "--plot", "a.svg") == 0
    assert run("evaluate", "aerial", source, "--plot", "b.svg") == 0
    assert [ElementTree.parse(name).getroot().tag[-3:] for name in ("a.svg", "b.svg")] == [
        "svg"
    ] * 2
    assert "\x1b" not in "".join(capsys.readouterr())


def test_evaluate_counts_the_points_that_it_does_not_score(points, capsys):
    las = laspy.read(write_las("a.las", points))
    las.classification[:500], las.classification[500:534] = 9, 17
    las.write("a.las")
    assert run("evaluate", "aerial", "a.las", "--json", "scores.json") == 0
    assert "534 of 768 points are not scored" in capsys.readouterr().out
    assert json.loads(Path("scores.json").read_text())["unscored"] == 534
