"""`predict_files` on folders and on Dask, and the example for PDAL."""

import json
import os
import runpy
import shutil
import signal
import sys
import time
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from helpers import ROOT, too_large_to_emulate
from numpy.testing import assert_array_equal
from pdal import PDAL, needs_pdal, run_pdal
from scans import classes_in, load_aerial_once, run, scene, write_las, write_scan

import tf_sparseconv as sc

pytestmark = too_large_to_emulate


@pytest.fixture
def aerial(monkeypatch):
    return load_aerial_once(monkeypatch.setattr)


@pytest.fixture
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["in/a.laz", "in/north/a.las", "in/north/far/b.laz", "c.laz"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_scan(tmp_path / name, seed, side=9)
    return tmp_path


def tree(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_several_inputs_subfolders_and_skipping(aerial, survey):
    shares, output = [], survey / "in" / "out"  # which must not become an input on the second run
    results = aerial.predict_files(["in", "c.laz"], output, progress=shares.append)
    assert set(tree(output)) == {"a.laz", "north/a.las", "north/far/b.laz", "c.laz"}
    assert shares == sorted(shares) and 0 < shares[0] < 0.25 and shares[-1] == 1
    for each in results:
        codes = classes_in(each.output)
        assert_array_equal(codes, aerial.predict(each.source).codes)
        assert each.counts["ground"] == np.sum(codes == 2)

    (output / "a.laz").write_bytes(b"as it was")
    (output / "c.laz").unlink()
    results = aerial.predict_files(["in", "c.laz"], output, skip_existing=True)
    assert [each.status for each in results] == [*["skipped"] * 3, "written"]
    assert len(tree(output)) == 4 and tree(output)["a.laz"] == b"as it was"


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        (["in/a.laz", "other"], "out", "would both be written to out/a.laz"),
        (["in/a.laz", "c.laz"], "in", "in/a.laz: is also an input"),
        (["in/a.laz", "c.laz"], "d.laz", "expected a folder"),
        (["in/a.laz", "gone.laz"], "out", "No such file"),
        ([], "out", "at least one"),
    ],
)
def test_mistakes_are_found_before_any_work(aerial, survey, inputs, output, message):
    shutil.copytree("in", "other")
    before = tree(survey)
    with pytest.raises((ValueError, OSError), match=message):
        aerial.predict_files(inputs, output)
    assert tree(survey) == before


def test_bad_files_are_raised_after_the_others_are_done(aerial, survey):
    (survey / "in" / "0.laz").write_bytes(b"no points here")
    for name in ("a.copc.laz", "z.copc.laz"):
        shutil.copy("c.laz", survey / "in" / name)
    with pytest.raises(sc.scans.FilesFailed, match="2 of 6 files") as failure:
        aerial.predict_files("in", "out")
    assert [each.source.name for each in failure.value.results if each.error] == ["0.laz", "a.laz"]
    assert set(tree(survey / "out")) == {"a.laz", "z.laz", "north/a.las", "north/far/b.laz"}


def test_two_workers_of_which_one_is_killed_give_the_same_bytes(aerial, survey, capsys):
    distributed = pytest.importorskip("distributed")
    for seed in range(4):
        write_scan(survey / "in" / f"{seed}.laz", seed, side=12)
    write_las(survey / "in" / "\udce9odd.laz", scene(0, 12) | {"intensity": np.zeros(12**3, int)})
    (survey / "in" / "bad.laz").write_bytes(b"no points here")
    assert run("predict", "aerial", "in", "alone", "--confidence") == 1
    capsys.readouterr()

    def die_while_writing(marker):
        """The first worker to have written a copy's points is killed before it can finish it."""
        from tf_sparseconv.scans._inference import one_file

        def dying(changes):
            yield from changes
            try:
                os.mkdir(marker)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(60)

        usual = one_file.copy_with
        one_file.copy_with = lambda a, b, changes, replace: usual(a, b, dying(changes), replace)

    with sc.scans.local_workers(2, memory_limit="3GB", env={"A": "b"}) as client:
        assert [each.memory_manager.memory_limit for each in client.cluster.workers.values()] == [
            3e9
        ] * 2
        assert set(client.run(os.getenv, "A").values()) == {"b"}
        for nanny in client.cluster.workers.values():
            nanny.instantiate = lambda: distributed.utils.asyncio.sleep(0)  # it stays dead
        assert all(
            "//127.0.0.1:" in each for each in [client.scheduler.address, *client.nthreads()]
        )
        client.run(die_while_writing, str(survey / "killed"))
        options = "--confidence", "--scheduler", client.scheduler.address
        assert run("predict", "aerial", "in", "shared", *options) == 1
        assert len(client.nthreads()) == 1
    assert (survey / "killed").exists()
    assert len(tree(survey / "alone")) == 8 and tree(survey / "shared") == tree(survey / "alone")
    errors = capsys.readouterr().err
    assert "bad.laz: is not LAS" in errors and "1 of 9 files" in errors
    assert "odd.laz: its intensity is unlike" in errors


def test_the_function_for_pdal_on_its_arrays(aerial):
    points, outs = scene(0, side=12), {}
    points["classification"][:50] = 9
    stage = json.loads((ROOT / "examples/pdal/pipeline.json").read_text())[1]
    system = {"proj4": "", "compoundwkt": ""}
    given = {"pdalargs": stage["pdalargs"], "spatialreference": {"srs": system}}
    names = runpy.run_path(str(ROOT / stage["script"]), given)
    assert names[stage["function"]]({k.title().replace("_", ""): points[k] for k in points}, outs)
    assert_array_equal(outs["Classification"], aerial.predict(points, keep=[9]).codes)


@needs_pdal
def test_the_pdal_pipeline(aerial, tmp_path):
    plugins = sorted(Path(PDAL).parents[1].glob("lib/**/libpdal_plugin_filter_python.so"))
    version = "python{}.{}".format(*sys.version_info)
    if not plugins or version not in plugins[0].parts:
        pytest.skip(f"PDAL has no filters.python: install conda-forge's python-pdal for {version}")
    points = scene(0, side=20)
    points["classification"][:50] = 9
    feet = points | {"z": points["z"] * 3937 / 1200}
    expected = aerial.predict(
        write_las(tmp_path / "scan.laz", feet, crs=pyproj.CRS("EPSG:26910+6360"))
    )
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment["PDAL_DRIVER_PATH"] = str(plugins[0].parent)
    run_pdal("pipeline", "examples/pdal/pipeline.json", cwd=tmp_path, env=environment)
    written = laspy.read(tmp_path / "classified.laz")
    assert_array_equal(written.classification, expected.codes)
    np.testing.assert_allclose(written["Confidence"], expected.confidence, atol=1e-4)
    assert np.median(written["HeightAboveGround"][expected.codes == 6]) > 4
