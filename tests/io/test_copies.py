"""Copies with changed columns, in the formats other than LAS."""

import numpy as np
import point_files
import pytest
from numpy.testing import assert_array_equal

import tf_sparseconv as sc
from tf_sparseconv.io import _columns
from tf_sparseconv.io._formats import check_copy, copy_name, copy_with

forms = pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS)


@pytest.fixture
def columns(rng):
    return dict(zip("xyz", rng.normal(size=(3, 40)), strict=True)) | {"label": np.int8([-1] * 40)}


def written(path, columns, encoding=None):
    records = np.rec.fromarrays(list(columns.values()), names=list(columns))
    return point_files.write(path, records, encoding)


@forms
@pytest.mark.parametrize("cuts", [[], [16, 32], [0, 3, 3, 39]])
def test_only_the_columns_change(tmp_path, rng, monkeypatch, columns, suffix, encoding, cuts):
    monkeypatch.setattr(_columns, "CHUNK_ROWS", 16)
    source, target = written(tmp_path / f"a{suffix}", columns, encoding), tmp_path / f"b{suffix}"
    codes = np.ma.masked_less(rng.integers(0, 9, 40, np.uint8), 3)
    changes = {"new": codes, "label": codes, "confidence": np.float32(rng.integers(0, 8, 40) / 8)}
    parts = np.split(np.arange(40), cuts)
    copy_with(source, target, ({k: v[rows] for k, v in changes.items()} for rows in parts))
    columns |= changes | {"new": codes.filled(0), "label": codes.astype(np.int8).filled(-1)}
    wanted = written(tmp_path / f"wanted{suffix}", columns, encoding)
    if encoding == "binary_compressed":  # the same bytes can be compressed in many ways
        ours, theirs = map(sc.io.read_points, (target, wanted))
        np.testing.assert_equal(vars(ours), vars(theirs))
    else:
        assert target.read_bytes() == wanted.read_bytes()


@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS[:-1])
def test_a_copy_of_no_points(tmp_path, columns, suffix, encoding):
    source = written(tmp_path / f"a{suffix}", {k: v[:0] for k, v in columns.items()}, encoding)
    copy_with(source, tmp_path / f"b{suffix}", [{"new": np.uint8([])}])
    assert list(sc.io.read_points(tmp_path / f"b{suffix}").attributes) == ["label", "new"]


@pytest.mark.parametrize(("suffix", "encoding"), point_files.FORMS[:-1])
@pytest.mark.parametrize(
    ("value", "message"), [(200, "up to 127, but 200"), (-200, "down to -128"), (0.5, "whole")]
)
def test_values_that_do_not_fit(tmp_path, columns, suffix, encoding, value, message):
    paths = written(tmp_path / f"a{suffix}", columns, encoding), tmp_path / f"b{suffix}"
    with pytest.raises(ValueError, match=f"a{suffix}: its label holds .*{message}"):
        check_copy(*paths, {"label": np.array([value])})
    with pytest.raises(ValueError, match=message):
        copy_with(*paths, [{"label": np.full(40, value)}])
    assert list(tmp_path.iterdir()) == [paths[0]]


@forms
@pytest.mark.parametrize(("rows", "message"), [(39, "more points"), (41, "fewer points")])
def test_the_wrong_number_of_values(tmp_path, columns, suffix, encoding, rows, message):
    source = written(tmp_path / f"a{suffix}", columns, encoding)
    with pytest.raises(ValueError, match=message):
        copy_with(source, tmp_path / f"b{suffix}", [{"label": np.ones(rows, np.uint8)}])
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("suffix", "name"), [(".ply", "a b"), (".pcd", "_a"), (".csv", "=A1"), (".csv", "7")]
)
def test_names_that_a_format_cannot_hold(tmp_path, columns, suffix, name):
    paths = written(tmp_path / f"a{suffix}", columns), tmp_path / f"b{suffix}"
    with pytest.raises(ValueError, match="cannot get a column named"):
        check_copy(*paths, {name: np.uint8([1])})
    with pytest.raises(ValueError, match="cannot get a column named"):
        copy_with(*paths, [{name: np.ones(40, np.uint8)}])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x;y;z\r\n1;2;3\r\n4;5,5;6", "x;y;z;a b;c\r\n1;2;3;7;0,25\r\n4;5,5;6;8;1,0"),
        ("//x y z\n1  2 3\n#\n4 5 6\n", '//x y z "a b" c\n1  2 3 7 0.25\n#\n4 5 6 8 1.0\n'),
        ('1,2,"3,5",\n4,5,6,\n', '1,2,"3,5",7,"0,25"\n4,5,6,8,"1,0"\n'),
    ],
)
def test_text_keeps_its_habits(tmp_path, before, after):
    (tmp_path / "a.txt").write_bytes(before.encode())
    changes = {"a b": np.uint8([7, 8]), "c": np.float32([0.25, 1])}
    copy_with(tmp_path / "a.txt", tmp_path / "b.txt", [changes])
    assert (tmp_path / "b.txt").read_bytes() == after.encode()
    np.testing.assert_equal(
        [*sc.io.read_points(tmp_path / "b.txt").attributes.values()], [*changes.values()]
    )


def test_a_matrix_of_integers_is_widened_for_fractions(tmp_path):
    np.save(tmp_path / "a.npy", np.int32([[2**30 + 1, 2, 3]]))
    copy_with(
        tmp_path / "a.npy", tmp_path / "b.npy", [{"a": np.uint8([7]), "b": np.float32([0.5])}]
    )
    assert_array_equal(np.load(tmp_path / "b.npy"), [[2**30 + 1, 2, 3, 7, 0.5]])


def test_the_names_of_copies(tmp_path):
    names = {"a.copc.laz": "a.laz", "A.COPC.LAZ": "A.LAZ", "copc.laz": "copc.laz"}
    assert {name: copy_name(tmp_path / name) for name in names} == names
    for source, target, message in (
        ("a.laz", "b.copc.laz", "Name it b.laz"),
        ("a.laz", "b.ply", "ends in .las or .laz"),
        ("a.bin", "b.bin", "a format that can hold classes"),
    ):
        with pytest.raises(ValueError, match=message):
            copy_with(tmp_path / source, tmp_path / target, [])
