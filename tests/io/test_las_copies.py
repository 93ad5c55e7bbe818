"""Copies of LAS and LAZ files, judged by their bytes, by laspy and by PDAL."""

import json
import struct

import laspy
import numpy as np
import pytest
from helpers import DATA, needs_data
from numpy.testing import assert_array_equal
from pdal import needs_pdal, run_pdal
from point_files import extra_dimensions, geo_keys, las, las_record, las_rows

import tf_sparseconv as sc
from tf_sparseconv.io import _columns
from tf_sparseconv.io._formats import check_copy, copy_name, copy_with

COUNT = 50
SIZES = [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67]  # of each point format
WAVEFORM_POINTER = 227
WAVEFORMS = las_record(b"LASF_Spec", 65535, b"WAVE" * 10, extended=True)
NOTE, LATE_NOTE = (las_record(b"caf\xe9", 1, b"kept\0\0", extended) for extended in (False, True))
# As in real files, it has one row more than it counts.
KEYS = las_record(b"LASF_Projection", 34735, geo_keys((1024, 1), (3072, 2992))[54:] + bytes(8))
CODES = np.arange(COUNT, dtype=np.uint8) % 32
ADDED = {"Predicted": CODES + 100, "confidence": np.float32(CODES / 32)}


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies `content` to each suffix in turn, and gives the last copy's path."""
    monkeypatch.setattr(_columns, "CHUNK_ROWS", 16)

    def copy(content, changes, *suffixes):
        (path := tmp_path / "source.las").write_bytes(content)
        for index, suffix in enumerate(suffixes):
            copy_with(path, path := tmp_path / f"{index}{suffix}", [changes])
        return path

    return copy


def seen_by_pdal(path, *options):
    run_pdal(
        "translate", path, table := path.with_suffix(".csv"), "--writers.text.precision=9", *options
    )
    columns = np.genfromtxt(table, delimiter=",", names=True)
    return columns, json.loads(run_pdal("info", "--metadata", path))["metadata"]


@pytest.mark.parametrize(
    ("minor", "point_format"), [(0, 1), (1, 3), (2, 0), (2, 2), (3, 5), (4, 1), (4, 6), (4, 8)]
)
def test_only_the_class_bits_change(copy, rng, minor, point_format):
    rows = las_rows(rng, size=SIZES[point_format] + 3)
    parts = minor, point_format, [NOTE, KEYS], [LATE_NOTE] * (minor == 4), b"\xdd\xcc"
    source, codes = las(rows, *parts), np.ma.masked_equal(CODES, 3)
    column, kept_bits = (15, 0xE0) if point_format < 6 else (16, 0)
    rows[CODES != 3, column] = rows[CODES != 3, column] & kept_bits | codes.compressed()
    changes = {"classification": codes}
    assert copy(source + b"end", changes, ".las").read_bytes() == las(rows, *parts) + b"end"
    assert copy(source, changes, ".laz", ".laz", ".las").read_bytes() == las(rows, *parts)


@needs_data
@pytest.mark.parametrize("name", ["autzen_trim_feet.laz", "lambert93_las14.las", "empty.las"])
def test_a_real_file_with_its_own_classes_is_the_same_file(tmp_path, name):
    source = DATA / "formats" / name
    codes = np.array(laspy.read(source).classification)
    copy_with(source, tmp_path / name, [{"classification": codes}])
    assert (tmp_path / name).read_bytes() == source.read_bytes()


@pytest.mark.parametrize(("point_format", "bit"), [(1, 7), (6, 2)])
def test_the_withheld_flag_is_read(tmp_path, rng, point_format, bit):
    rows = las_rows(rng, size=SIZES[point_format])
    (tmp_path / "a.las").write_bytes(las(rows, 4, point_format))
    withheld = sc.io.read_points(tmp_path / "a.las").attributes["withheld"]
    assert_array_equal(withheld, rows[:, 15] >> bit & 1)


DEPTH, OTHER = (b"depth", 3, 0), (b"other", 1, 0)
EXTRAS = {
    "none": (0, [], []),
    "described": (2, [extra_dimensions(DEPTH)], []),
    "unnamed": (25, [], []),
    "partly named": (5, [extra_dimensions(DEPTH)], []),
    "left over": (0, [extra_dimensions(DEPTH)], []),
    "in two records": (3, [extra_dimensions(DEPTH), extra_dimensions(OTHER)], []),
    "in a late record": (2, [], [extra_dimensions(DEPTH, extended=True)]),
}


def with_extras(rng, case):
    size, vlrs, evlrs = EXTRAS[case]
    rows = las_rows(rng, size=30 + size)
    rows[:, 22:30] = 0  # the time, whose noise could be a NaN
    return rows, las(
        rows, vlrs=[*vlrs, KEYS], evlrs=[*evlrs, las_record(b"late", 1, b"kept", True)]
    )


@pytest.mark.parametrize("case", EXTRAS)
def test_dimensions_are_added_after_all_other_bytes(copy, rng, case):
    rows, content = with_extras(rng, case)
    path = copy(content, ADDED, ".laz", ".las")  # the second copy replaces them
    written = laspy.read(path.read_bytes().replace(b"R\xe9flect", b"Reflect"))  # or it refuses
    for name, values in ADDED.items():
        assert_array_equal(written[name], values, strict=True)
    assert_array_equal(written.points.array.view(np.uint8).reshape(COUNT, -1)[:, :-5], rows)
    assert KEYS in path.read_bytes() and [each.record_data for each in written.evlrs] == [b"kept"]


@pytest.mark.parametrize(
    "case", ["described", "partly named", "in two records", "in a late record"]
)
def test_dimensions_keep_their_names_wherever_they_are_described(copy, rng, tmp_path, case):
    rows, content = with_extras(rng, case)
    written = sc.io.read_points(copy(content, {"depth": CODES}, ".las")).attributes
    source = sc.io.read_points(tmp_path / "source.las").attributes
    assert_array_equal(source["depth"], rows[:, 30:32].copy().view("<u2")[:, 0])
    assert ("other" in source) == (case == "in two records")
    np.testing.assert_equal(written, source | {"depth": CODES})


@pytest.mark.parametrize("length", [1, 8, 16, 24, 255])
def test_raw_extra_bytes_of_any_length(copy, rng, length):
    """Their length lies where other types have the flags for a scale and an offset."""
    rows = las_rows(rng, size=32 + length)
    content = las(rows, vlrs=[extra_dimensions((b"raw", 0, length), DEPTH)])
    attributes = sc.io.read_points(copy(content, ADDED, ".laz")).attributes
    assert_array_equal(attributes["raw"].reshape(COUNT, -1), rows[:, 30:-2], strict=True)
    assert_array_equal(attributes["depth"], rows[:, -2:].copy().view("<u2")[:, 0])
    assert_array_equal(attributes["Predicted"], ADDED["Predicted"])


@needs_pdal
@pytest.mark.parametrize("case", EXTRAS)
def test_pdal_sees_added_dimensions(copy, rng, case):
    rows, content = with_extras(rng, case)
    columns, _ = seen_by_pdal(copy(content, ADDED, ".laz"))
    for name, values in ADDED.items():
        assert_array_equal(columns[name], values)
    assert_array_equal(columns["Classification"], rows[:, 16])


@needs_pdal
def test_before_1_4_pdal_must_be_told_to_look_for_dimensions(copy, rng):
    path = copy(las(las_rows(rng, size=20), 2, 0), ADDED, ".laz")
    columns, metadata = seen_by_pdal(path, "--readers.las.use_eb_vlr=true")
    assert_array_equal(columns["Predicted"], ADDED["Predicted"])
    assert metadata["minor_version"] == 2


@needs_pdal
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_pdal_sees_the_same_file_but_for_the_classes(copy, rng, tmp_path, suffix):
    content = las(las_rows(rng, size=26), 2, 2, [KEYS])
    after, late = seen_by_pdal(copy(content, {"classification": CODES % 12}, suffix))
    before, early = seen_by_pdal(tmp_path / "source.las")
    for name in set(before.dtype.names) - {"Classification", "Overlap"}:  # the overlap is class 12
        assert_array_equal(after[name], before[name])
    assert_array_equal(after["Classification"], CODES % 12)
    assert "Oregon" in late["srs"]["wkt"]
    changed = {key for key in early if late[key] != early[key]}
    assert changed == ({"compressed", "dataoffset"} if suffix == ".laz" else set())


@needs_pdal
def test_a_copy_of_copc_is_plain_laz_that_pdal_reads(tmp_path, rng):
    (tmp_path / "source.las").write_bytes(with_extras(rng, "none")[1])
    source = tmp_path / "a.copc.laz"
    run_pdal("translate", tmp_path / "source.las", source, "--writers.copc.a_srs=EPSG:2992")
    copy_with(source, target := tmp_path / copy_name(source), [{"classification": CODES}])
    columns, metadata = seen_by_pdal(target)
    assert_array_equal(columns["Classification"], CODES)
    np.testing.assert_allclose(columns["X"], sc.io.read_points(source).positions[:, 0], atol=1e-8)
    assert not metadata["copc"] and "Oregon" in metadata["srs"]["wkt"]


def test_copc_records_are_left_out(copy, rng):
    rows, index = las_rows(rng), las_record(b"copc", 1000, bytes(32), extended=True)
    for kept in ([], [LATE_NOTE]):
        source = las(rows, vlrs=[las_record(b"copc", 1, bytes(160)), NOTE], evlrs=[index, *kept])
        written = copy(source, {"classification": rows[:, 16]}, ".las")
        assert written.read_bytes() == las(rows, vlrs=[NOTE], evlrs=kept)


def test_a_scaled_dimension_is_replaced_and_loses_its_stated_range(copy, rng):
    rows, scaled, ranged = las_rows(rng, size=32), 0b11000, 0b110
    source = las(rows, vlrs=[extra_dimensions((b"depth", 3, scaled | ranged))])
    rows[:, 30:] = CODES.astype("<u2")[:, None].view(np.uint8)
    wanted = las(rows, vlrs=[extra_dimensions((b"depth", 3, scaled))])
    assert copy(source, {"depth": 10 + CODES / 2}, ".las").read_bytes() == wanted


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("classification", 32, "up to 31, but 32 is to be written. Convert it to LAS 1.4"),
        ("user_data", 256, "up to 255"),
        ("depth", 0.5, "holds whole numbers"),
        ("pair", 1, "one number for each point"),
        ("n" * 33, 1, "1 to 32 bytes"),
    ],
)
def test_what_does_not_fit_is_refused_early(copy, rng, tmp_path, name, value, message):
    content = las(las_rows(rng, size=24), 2, 0, [extra_dimensions(DEPTH, (b"pair", 11, 0))])
    with pytest.raises(ValueError, match=f"source.las: .*{message}"):
        copy(content, {name: np.full(COUNT, value)}, ".las")
    with pytest.raises(ValueError, match=message):
        check_copy(tmp_path / "source.las", tmp_path / "b.las", {name: np.array([value])})


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("minor", "point_format"), [(3, 4), (4, 9)])
def test_the_header_still_points_to_the_waveforms(copy, rng, minor, point_format, suffix):
    rows = las_rows(rng, size=SIZES[point_format])
    rows[:, 15] = 0  # one scanner channel
    content = las(rows, minor, point_format, evlrs=[LATE_NOTE] * (minor == 4) + [WAVEFORMS])
    struct.pack_into("<Q", content, WAVEFORM_POINTER, len(content) - len(WAVEFORMS))
    written = copy(content, ADDED, ".laz", suffix).read_bytes()
    assert written[struct.unpack_from("<Q", written, WAVEFORM_POINTER)[0] :] == WAVEFORMS


def test_waveforms_that_laz_would_change_are_refused(copy, rng):
    content = las(las_rows(rng, size=59), 4, 9)
    copy(content, ADDED, ".las")
    with pytest.raises(ValueError, match="several scanner channels"):
        copy(content, ADDED, ".laz")
