"""`train`: resuming after a kill, and several devices. The network is a tiny one."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import keras
import laspy
import numpy as np
import point_files
import pyproj
import pytest
from helpers import ROOT, WITHOUT_GPUS, child_environment
from numpy.testing import assert_allclose, assert_array_equal
from scans import CLASSES, as_records, classes_in, run, scene, shrink_training, write_scan

import tf_sparseconv as sc

PROGRAM = """
import faulthandler, os, signal, sys
import scans
import tensorflow as tf
from tf_sparseconv import cli

faulthandler.dump_traceback_later(300, exit=True)  # replicas out of step wait for ever
scans.shrink_training({})
{}
sys.exit(cli.main(sys.argv[1:]))
"""
KILL_AFTER_TWO_STEPS = """
def say_or_die(line):
    if line.startswith("step 2/"):
        os.kill(os.getpid(), signal.SIGKILL)
    print(line, flush=True)
cli._commands.say = say_or_die
"""
TWO_DEVICES = """
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
listed = tf.config.list_logical_devices
tf.config.list_logical_devices = lambda kind=None: listed("CPU" if kind == "GPU" else kind)
"""


@pytest.fixture(scope="module", autouse=True)
def _tiny_network():
    with pytest.MonkeyPatch.context() as patch:
        shrink_training(2, patch.setattr)
        yield


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("scan") / "a.laz", 0)


def arguments(source, output, *more):
    options = ["--voxel-size", 0.5, "--steps", 4, "--output", output, *more]
    return [str(each) for each in ("train", source, *CLASSES, *options)]


def start(crops, change, words, **environment):
    command = [sys.executable, "-c", PROGRAM.format(crops, change), *words]
    environment = child_environment(**environment)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, cwd=ROOT, **pipes)


def finish(process, status=0):
    printed, _ = process.communicate()
    assert process.returncode == status, printed[-3000:]
    return printed


def weights(path):
    return np.concatenate([each.ravel() for each in keras.models.load_model(path).get_weights()])


@pytest.fixture(scope="module")
def unbroken(scan, tmp_path_factory):
    """The weights from one run on one device, with two crops in a batch."""
    output = tmp_path_factory.mktemp("unbroken") / "m.keras"
    assert run(*arguments(scan, output)) == 0
    return weights(output)


def test_a_killed_run_resumes_to_the_same_bits(scan, unbroken, tmp_path, capsys):
    output, checkpoint = tmp_path / "m.keras", tmp_path / "m.keras.checkpoint"
    finish(start(2, KILL_AFTER_TWO_STEPS, arguments(scan, output)), -signal.SIGKILL)
    assert list(tmp_path.iterdir()) == [checkpoint]

    assert run(*arguments(scan, output, "--seed", 1)) == 1
    assert "other files, settings or devices" in capsys.readouterr().err
    assert run(*arguments(scan, output)) == 0
    printed = capsys.readouterr().out
    assert "Resuming after step 2" in printed and "step 2/4" not in printed
    assert list(tmp_path.iterdir()) == [output]
    assert_array_equal(weights(output), unbroken)


def test_a_folder_of_mixed_formats_and_units(tmp_path, capsys):
    folder, model, points = tmp_path / "scans", tmp_path / "m.keras", scene(0, side=20)
    (folder / "classified").mkdir(parents=True)
    (folder / "classified" / "a.las").touch()
    bare, codes = {axis: points[axis] for axis in "xyz"}, points["classification"]
    intensity = {"Intensity": (points["intensity"] // 16).astype(np.uint8)}
    returns = {"ReturnNumber": points["return_number"]}
    point_files.write(folder / "a.ply", as_records(bare | intensity | {"label": codes}))
    point_files.write(folder / "b.csv", as_records(bare | intensity | returns | {"Class": codes}))
    write_scan(folder / "c.las", 1, side=9, crs=pyproj.CRS(2992))
    held_out = write_scan(tmp_path / "d.las", 1, side=20, crs=pyproj.CRS(2154))
    (tmp_path / "m.keras.checkpoint").write_bytes(b"PK\x03\x04")
    assert run(*arguments(folder, model, "--validate", held_out)) == 0
    printed = capsys.readouterr()
    assert f"on {2 * len(codes) + 12 * 9**2:,} points" in printed.out
    assert f"The foot was assumed for {folder / 'a.ply'} and 1 more" in printed.out
    assert "m.keras.checkpoint: is damaged" in printed.err
    assert "classified: is a folder among scans, and is skipped" in printed.err
    classifier = sc.scans.load(model)
    assert (classifier.unit, classifier.voxel_size) == ("foot", 0.5)
    assert classifier.describe()["attributes"] == "intensity"

    in_feet = scene(1, side=20)
    in_feet |= {axis: np.array(laspy.read(held_out)[axis]) / 0.3048 for axis in "xyz"}
    accuracy = np.mean(classifier.predict(in_feet).codes == classes_in(held_out))
    assert printed.out.split()[-2:] == ["accuracy", f"{accuracy:.3f}"]


def test_the_starting_model_is_replaced_only_when_asked_for(scan, tmp_path, capsys):
    stored = ROOT / "tests/promises/stored/0.2/scans.keras"
    (link := tmp_path / "link.keras").symlink_to(model := shutil.copy(stored, tmp_path / "m.keras"))
    words = arguments(scan, model, "--start-from", link, "--steps", 1, "--attributes", "none")
    assert run(*words) == 1
    assert "m.keras: exists" in capsys.readouterr().err
    with pytest.raises(ValueError, match="m.keras: exists.*overwrite=True"):
        sc.scans.train(scan, start_from=sc.scans.load(model), output=model)
    assert model.read_bytes() == stored.read_bytes()
    assert run(*words, "--overwrite") == 0
    assert model.read_bytes() != stored.read_bytes()


def test_two_gpus_and_then_two_workers_equal_one_device(scan, unbroken, tmp_path):
    """Logical CPUs stand in for the GPUs. Only the chief has the checkpoint that they leave."""
    outputs = [tmp_path / "chief.keras", tmp_path / "other.keras"]
    killed = start(
        1, TWO_DEVICES + KILL_AFTER_TWO_STEPS, arguments(scan, outputs[0]), **WITHOUT_GPUS
    )
    assert "on 2 devices" in finish(killed, -signal.SIGKILL)
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    workers = [
        start(
            1,
            "",
            arguments(scan, output, "--validate", scan),
            TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            no_grpc_proxy="127.0.0.1",
            **WITHOUT_GPUS,
        )
        for index, output in enumerate(outputs)
    ]
    chief, other = map(finish, workers)
    assert "mean IoU" in chief and "Resuming after step 2" in other
    assert list(tmp_path.iterdir()) == outputs[:1]
    assert_allclose(weights(outputs[0]), unbroken, rtol=0, atol=1e-5)  # a step is about 1e-3


def test_a_malformed_cluster(scan, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", "worker 1")
    assert run(*arguments(scan, tmp_path / "m.keras")) == 1
    assert "TF_CONFIG: is not a cluster" in capsys.readouterr().err
