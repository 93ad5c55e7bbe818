"""Names and text that can be read in two ways are read in the right one, or refused."""

import tracemalloc

import numpy as np
import pytest

import tf_sparseconv as sc
from tf_sparseconv.io._formats import copy_with


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".csv"):
        (tmp_path / f"a{suffix}").write_text(text)
        return sc.io.read_points(tmp_path / f"a{suffix}")

    return read


@pytest.mark.parametrize(
    ("header", "z"),
    [
        ("x,y,z (std),z", 4),
        ("x,y,z,z (std)", 3),
        ("X,Y,Z (std),Z", 4),
        ("x,y,Z,z", 4),
        ("x,y,z (std),Z (m)", 4),
        ("x,y,Z (ft),Z", 4),
        ("X (m),Y (m),height,Z (m)", 4),
        ("x,y,Z (NAVD88),depth", 3),
    ],
)
def test_the_best_name_wins(read, header, z):
    assert read(f"{header}\n1,2,3,4\n").positions.tolist() == [[1, 2, z]]


@pytest.mark.parametrize("names", ["Z (ft),Z (m)", "z (std),elevation", "Z,z_", "z[0],z[1]"])
def test_equally_good_names_are_refused(read, names):
    first, second = names.split(",")
    with pytest.raises(ValueError, match="a.csv: either of its columns") as error:
        read(f"X (m),Y (m),{names}\n1,2,3,4\n")
    assert f"{first!r} and {second!r}" in str(error.value)


@pytest.mark.parametrize("mark", ["#", "# ", "//"])
@pytest.mark.parametrize("rows", ["1,1,2,3\n{}2,4,5,6\n", "{}2,4,5,6\n1,1,2,3\n", "{}2,4,5,6\n"])
def test_a_point_that_looks_like_a_comment(read, rows, mark):
    with pytest.raises(ValueError, match="a.csv: .*line [23] .*comment.* in quotes"):
        read("id,x,y,z\n" + rows.format(mark))


def test_comments_that_cannot_be_points(read):
    points = read('id,x,y,z\n"#1",1,2,3\n# checked, by, two, people\n"#2",4,5,6\n')
    assert points.attributes["id"].tolist() == ["#1", "#2"]
    assert read("x,y,z,id\n#4,5,6,2\n1,2,3,1\n# 7,8,9,3\n").positions.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "x y z a\n1 2 3 998\n1 2 3 999\n1 2 3 1,000\n",
        "1 2 998\n1 2 -1,000\n",
        "1 2 1,200\n1 2 1,300\n",
        '1 2 998\n1 2 "1,000"\n',
        "1 2 998\n1 2 1.000\n",
    ],
)
@pytest.mark.parametrize("separator", ["\t", ";"])
def test_a_mark_that_may_group_thousands(read, text, separator):
    with pytest.raises(ValueError, match="a.csv: line . has '-?1[.,].00' .* may group thousands"):
        read(text.replace(" ", separator))


@pytest.mark.parametrize(
    ("text", "z"),
    [
        ("1 2 998\n1,5 2 1,000\n", [998, 1]),
        ("1 2 0,125\n1 2 1,000\n", [0.125, 1]),
        ("770500,125 2 998\n770500 2 1,000\n", [998, 1]),
        ("1,000 2,000 3,125\n4,000 5,000 6,000\n", [3.125, 6]),
        ("1 2 3.125\n4 5 6.000\n", [3.125, 6]),
    ],
)
def test_a_mark_that_is_decimal(read, text, z):
    assert read(text.replace(" ", "\t")).positions[:, 2].tolist() == z


def test_several_scans_in_one_pts_file(read, tmp_path):
    text = "0\n2\n1 2 3 -9{}\n4 5 6 -8{}\n0\n\n1\n7 8 9 -7{}\n"
    points = read(text.format("", "", ""), ".pts")
    assert points.positions.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    copy_with(tmp_path / "a.pts", tmp_path / "b.pts", [{"class": np.uint8([2, 5, 6])}])
    assert (tmp_path / "b.pts").read_text() == text.format(" 2", " 5", " 6")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n1 2 3\n2\n4 5 6\n7 8 9\n1 1 1\n", "is truncated: a scan has 1 of 2"),
        ("1\n1 2 3\n2\n4 5 6\n", "is truncated: a scan has 1 of 2"),
        ("2\n1 2 3\n4", "is truncated: a scan has 1 of 2"),
        ("1\n1 2 3\n4 5 6\n", "has a wrong count: a scan has 2 of 1"),
    ],
)
def test_each_scan_of_a_pts_file_is_counted(read, text, message):
    with pytest.raises(ValueError, match=f"a.pts: {message}"):
        read(text, ".pts")


@pytest.mark.parametrize("value", ["7", ""])  # an empty cell takes the slower parser
def test_one_long_cell_takes_memory_only_once(read, value):
    text = "x,y,z,a,note\n" + "1,2,3,7,oak\n" * 1999 + f"1,2,3,{value},{'n' * 20_000}\n"
    tracemalloc.start()
    try:
        notes = read(text).attributes["note"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert notes.tolist() == ["oak"] * 1999 + ["n" * 20_000]
    assert peak < 100 * len(text)


def test_errors_escape_control_characters(read):
    with pytest.raises(ValueError) as error:
        read("x,y,z,a\x1b[2J\n1,2,3,4\n1,2,3,b\n", "\x1b\udce9.csv")
    assert r"a\x1b\udce9.csv: line 3 has 'b' for a\x1b[2J" in str(error.value)
