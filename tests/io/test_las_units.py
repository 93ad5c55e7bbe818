"""The units that LAS files state."""

import struct

import pyproj
import pytest
from pdal import needs_pdal, run_pdal
from point_files import geo_keys, las, las_record, las_rows

from tf_sparseconv.io._formats import stated_units
from tf_sparseconv.io._las_units import stretch
from tf_sparseconv.io._units import Units

METRE, FOOT, SURVEY_FOOT = (
    ("metre", 1),
    ("foot", 0.3048),
    ("foot", pytest.approx(1200 / 3937, 1e-12)),
)
DEGREE = ("degree", None)
SYSTEMS = [
    ("EPSG:2154", METRE, None),
    ("EPSG:2992", FOOT, None),
    ("EPSG:26910+6360", METRE, SURVEY_FOOT),
    ("EPSG:2263+5703", SURVEY_FOOT, METRE),
    ("EPSG:4326", DEGREE, None),
    ("EPSG:4269+6360", DEGREE, SURVEY_FOOT),
]
UTM = pyproj.CRS(26910).to_wkt("WKT1_GDAL")
FEET_UP = 'VERT_CS["h",VERT_DATUM["d",2005],UNIT["Foot_US",0.3048006096012192]]'


def wkt(text, extended=False):
    return las_record(b"LASF_Projection", 2112, text.encode() + b"\0", extended)


def described(units):
    return tuple(each and (each.name, each.metres) for each in (units.horizontal, units.vertical))


@pytest.fixture
def units(tmp_path, rng):
    def units(*vlrs, **options):
        (tmp_path / "a.las").write_bytes(las(las_rows(rng), vlrs=vlrs, **options))
        return stated_units(tmp_path / "a.las")

    return units


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT1_ESRI", "WKT2_2019"])
@pytest.mark.parametrize(("system", "across", "up"), SYSTEMS)
def test_wkt(units, version, system, across, up):
    text = pyproj.CRS(system).to_wkt(version)
    assert described(units(wkt(text))) == (across, up)
    assert units(evlrs=[wkt(text, True)]).is_angular == (across == DEGREE)


@pytest.mark.parametrize(
    ("text", "across", "up"),
    [
        ('LOCAL_CS["unnamed",UNIT["unknown",1]]', None, None),
        (UTM[: UTM.rindex("UNIT")] + 'UNIT["unknown",1]]', None, None),
        ('LOCAL_CS["site",UNIT["unknown",0.3048]]', FOOT, None),
        ('LOCAL_CS["site",UNIT["m",1.0]]', METRE, None),
        ('LOCAL_CS["site",UNIT["Millimeter",0.001]]', ("millimetre", 0.001), None),
        (f'COMPD_CS["c",{UTM},VERT_CS["h",VERT_DATUM["d",2005],UNIT["unknown",1]]]', METRE, None),
        (f"{UTM[:-1]},{FEET_UP}]", METRE, SURVEY_FOOT),
        (FEET_UP, None, SURVEY_FOOT),
        ("''", None, None),
        ("", None, None),
    ],
)
def test_odd_wkt(units, text, across, up):
    assert described(units(wkt(text))) == (across, up)


@pytest.mark.parametrize(
    ("keys", "across", "up"),
    [
        ({1024: 1, 3072: 26910, 4096: 6360}, METRE, SURVEY_FOOT),
        ({3072: 26910, 4096: 5703, 4099: 9003}, METRE, SURVEY_FOOT),
        ({3072: 26910, 3076: 9002}, FOOT, None),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}, FOOT, None),
        ({1024: 1, 2048: 4269, 3072: 32767}, None, None),
        ({1024: 2, 2048: 4326, 4099: 9001}, DEGREE, METRE),
        ({1024: 2, 2048: 4326, 3076: 9001}, DEGREE, None),
        ({1024: 2, 2048: 32767}, DEGREE, None),
        ({2048: 4326}, DEGREE, None),
        ({2048: 2154}, METRE, None),
        ({1024: 1, 2048: 2154}, METRE, None),
        ({3072: 4326}, DEGREE, None),
        ({3072: 1, 3076: 1, 4096: 1}, None, None),
    ],
)
def test_geo_keys(units, keys, across, up):
    assert described(units(geo_keys(*keys.items()))) == (across, up)


def test_a_unit_given_by_its_length(units):
    keys = struct.pack("<12H", 1, 1, 0, 2, 3076, 0, 1, 32767, 3077, 34736, 1, 1)
    records = {34735: keys, 34736: struct.pack("<2d", 9, 0.3048)}
    vlrs = [las_record(b"LASF_Projection", *each) for each in records.items()]
    assert described(units(*vlrs)) == (FOOT, None)


def test_the_header_chooses_between_wkt_and_keys(units):
    both = geo_keys((3076, 9002), (4099, 9002)), wkt(UTM)
    assert described(units(*both)) == (FOOT, FOOT)
    assert described(units(*both, is_wkt=True)) == (METRE, FOOT)


def test_wkt_that_is_cut_short(units):
    compound = pyproj.CRS("EPSG:26910+6360").to_wkt("WKT1_GDAL")
    for text in (UTM, compound):
        assert all(units(wkt(text[:length])).fault for length in range(12, len(text), 37))
    across, up = (3072, 26910), (4096, 6360)
    assert not units(wkt(UTM[:99]), geo_keys(across)).fault
    assert units(wkt(compound[:99]), geo_keys(across)).fault
    assert not units(wkt(compound[:99]), geo_keys(across, up)).fault
    assert not units(wkt("''")).fault


def test_depths(units):
    assert units(geo_keys((3072, 26910), (4096, 5715))).is_depth
    assert units(wkt(pyproj.CRS("EPSG:26910+5715").to_wkt("WKT1_GDAL"))).is_depth
    assert not units(wkt(pyproj.CRS("EPSG:26910+5703").to_wkt("WKT1_GDAL"))).is_depth


@pytest.mark.parametrize(
    ("code", "latitude", "factor"),
    [
        (3857, 60, 2),
        (3857, 0, 1),
        (3395, -48.19, 1.5),
        (4087, 60, 2),
        (26910, 45, 1),
        (2992, 45, 1),
    ],
)
def test_the_stretch_of_a_map(units, code, latitude, factor):
    """A cylindrical map stretches by 1 / cos(latitude)."""
    place = pyproj.Transformer.from_crs(4326, code, always_xy=True).transform(-123, latitude)
    texts = (pyproj.CRS(f"EPSG:{code}+5703").to_wkt(x) for x in ("WKT1_GDAL", "WKT1_ESRI"))
    for record in (geo_keys((3072, code)), *map(wkt, texts)):
        assert stretch(units(record), *place) == pytest.approx(factor, rel=0.01)


def test_no_system_and_a_geocentric_one(units, tmp_path):
    assert units() == stated_units(tmp_path / "a.ply") == Units()
    assert (
        units(wkt(pyproj.CRS(4978).to_wkt())).geocentric and units(geo_keys((1024, 3))).geocentric
    )
    assert not units(wkt(UTM)).geocentric


@needs_pdal
@pytest.mark.parametrize("minor", [2, 4])  # which get GeoTIFF keys, and WKT
@pytest.mark.parametrize(("system", "across", "up"), SYSTEMS[2:5])
def test_as_pdal_states_them(tmp_path, minor, system, across, up):
    (tmp_path / "a.csv").write_text("X,Y,Z\n1,2,3\n")
    options = f"--writers.las.a_srs={system}", f"--writers.las.minor_version={minor}"
    options += (f"--writers.las.dataformat_id={6 if minor == 4 else 1}",)
    run_pdal("translate", tmp_path / "a.csv", tmp_path / "a.las", *options)
    assert described(stated_units(tmp_path / "a.las")) == (across, up)
