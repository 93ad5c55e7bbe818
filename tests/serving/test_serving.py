"""The exported signature against NumPy's quantizer, from Python and from C."""

import os
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, EMULATED, ROOT, run_python

import tf_sparseconv as sc

CODES = np.array([1, 2, 5, 2**30 + 1])
VOXEL = 0.5


def voxel_model(**options):
    keras.utils.set_random_seed(0)
    inputs = sc.Input(2, **options)
    x = sc.layers.Conv3D(8, 3)(sc.layers.ToSparse()(inputs))
    x = keras.layers.Dropout(0.5)(sc.layers.BatchNormalization("relu")(x))
    return keras.Model(inputs, sc.layers.Conv3D(4, 1)(x))


def cloud(rng, count=400, channels=2):
    """At survey coordinates, where float32 would move points to other voxels."""
    positions = rng.random((count, 3)) * 3 + [6_277_500, -484_000, 100]
    return positions, rng.normal(size=(count, channels)).astype(np.float32)


def by_quantizing(model, positions, features, **options):
    voxels = sc.data.quantize(positions, VOXEL, features)
    scores = sc.features(model(sc.data.collate([voxels.coordinates], [voxels.features], **options)))
    classes = np.argmax(scores, axis=1)[voxels.inverse]
    assert len(set(classes)) > 1
    return classes


def served(path, positions, features):
    loaded = tf.saved_model.load(path)
    signature = loaded.signatures["serving_default"]
    return signature(positions=positions, features=features)["classes"].numpy()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, path = voxel_model(), tmp_path_factory.mktemp("served") / "scans" / "1"
    sc.serving.export(model, path, voxel_size=VOXEL, codes=CODES)
    return model, path


def test_each_point_gets_its_voxels_class(rng, exported):
    (model, path), points = exported, cloud(rng)
    np.testing.assert_array_equal(served(path, *points), CODES[by_quantizing(model, *points)])
    assert [each.name for each in path.parent.iterdir()] == ["1"]


def test_odd_clouds(rng, exported):
    (model, path), (positions, features) = exported, cloud(rng)
    loaded = tf.saved_model.load(path)
    serve = loaded.serve
    positions[0, 1], features[1, 0] = np.nan, np.inf
    expected = [-1, -1, *CODES[by_quantizing(model, positions[2:], features[2:])]]
    np.testing.assert_array_equal(serve(positions, features)["classes"], expected)
    assert serve(positions[:0], features[:0])["classes"].shape == (0,)
    with pytest.raises(BAD_INPUT, match="features: must have a row for each"):
        serve(positions, features[:1])


def test_requests_that_a_server_joins_stay_apart(rng, exported):
    """As TensorFlow Serving does it: each is padded with zeros, and they are joined on axis 0."""
    (model, path), clouds = exported, [cloud(rng, 400), cloud(rng, 250)]
    requests = [(*each, np.ones(len(each[0]), bool)) for each in clouds]
    joined = [np.zeros((2, *x.shape), x.dtype) for x in requests[0]]
    for i, request in enumerate(requests):
        for whole, part in zip(joined, request, strict=True):
            whole[i, : len(part)] = part
    loaded = tf.saved_model.load(path)
    inputs = dict(zip(("positions", "features", "mask"), joined, strict=True))
    first, second = loaded.signatures["serve_clouds"](**inputs)["classes"].numpy()
    np.testing.assert_array_equal(first, CODES[by_quantizing(model, *clouds[0])])
    np.testing.assert_array_equal(second, [*CODES[by_quantizing(model, *clouds[1])], *[-1] * 150])
    assert len(loaded.serve_clouds(*(x[:0] for x in joined))["classes"]) == 0
    for name, wrong in [("mask", joined[2][:, :1]), ("mask", joined[2][:1])]:
        with pytest.raises(BAD_INPUT, match=f"{name}: must have a row for each"):
            loaded.serve_clouds(**inputs | {name: wrong})


def test_masked_points_are_left_out(rng, exported, tmp_path):
    model, (positions, features), mask = exported[0], cloud(rng), rng.random(400) < 0.7
    expected = np.full(400, -1)
    expected[mask] = by_quantizing(model, positions[mask], features[mask])
    assert np.any(expected[mask] != by_quantizing(model, positions, features)[mask])
    sc.serving.export(model, tmp_path, voxel_size=VOXEL, mask=True)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_array_equal(loaded.serve(positions, features, mask)["classes"], expected)
    found = loaded.serve_clouds(positions[None], features[None], mask[None])
    np.testing.assert_array_equal(found["classes"], [expected])


def test_preprocessing_and_row_lengths(rng, tmp_path):
    def with_height(positions, intensity):
        height = positions[:, 2:] - tf.reduce_min(positions[:, 2])
        return positions * 2, tf.concat([intensity, tf.cast(height, tf.float32)], 1)

    model, points = voxel_model(row_lengths=True), cloud(rng, channels=1)
    sc.serving.export(model, tmp_path, voxel_size=VOXEL, preprocess=with_height, channels=1)
    expected = by_quantizing(model, *map(np.array, with_height(*points)), row_lengths=True)
    np.testing.assert_array_equal(served(tmp_path, *points), expected)


def test_a_subclassed_model_on_points(rng, tmp_path):
    model, (positions, features) = zoo.SubclassedOnPoints(), cloud(rng)
    scores = model({"positions": tf.constant(positions), "features": tf.constant(features)})["y"]
    with pytest.raises(ValueError, match="channels: is needed"):
        sc.serving.export(model, tmp_path)
    sc.serving.export(model, tmp_path, channels=2)
    np.testing.assert_array_equal(served(tmp_path, positions, features), np.argmax(scores, 1))


def test_a_failed_export_writes_nothing(exported, tmp_path):
    model, path = exported
    with pytest.raises(FileExistsError, match="new folder"):
        sc.serving.export(model, path, voxel_size=VOXEL)
    one_score = keras.Model(model.input, model.output[:, :1])
    for wrong, options, message in [
        (model, {}, "voxel_size: is needed"),
        (model, {"voxel_size": 1, "codes": [1, 2]}, "codes: expected one for each of 4"),
        (one_score, {"voxel_size": 1}, "2 or more"),
        (zoo.point_model(), {"voxel_size": 1}, "voxel_size: does not apply"),
        (zoo.Subclassed(), {"voxel_size": 1}, "no weights yet"),
    ]:
        with pytest.raises(ValueError, match=message):
            sc.serving.export(wrong, tmp_path / "1", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_a_c_program_without_python(rng, exported, tmp_path):
    (model, path), points = exported, cloud(rng)
    folder, program = Path(tf.sysconfig.get_lib()), tmp_path / "classify"
    libraries = [
        *folder.glob("libtensorflow_cc.so.2"),
        *folder.glob("libtensorflow_framework.so.2"),
    ]
    if len(libraries) != 2:
        pytest.skip("this TensorFlow has no C library for Linux")
    source = ROOT / "examples/serving/classify.c"
    flags = ["-Wall", "-Werror", "-isystem", tf.sysconfig.get_include(), f"-Wl,-rpath,{folder}"]
    subprocess.run(["cc", source, *flags, *libraries, "-o", program], check=True)

    text = "\n".join(" ".join(map(repr, row)) for row in np.column_stack(points).tolist())
    command = [program, sc.serving.op_library(), path, "2"]
    traced = {**os.environ, "LD_DEBUG": "files"}  # the loader names each library that it opens
    done = subprocess.run(command, input=text, env=traced, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert list(map(int, done.stdout.split())) == CODES[by_quantizing(model, *points)].tolist()
    assert "libtfsc_ops" in done.stderr
    assert "libpython" not in done.stderr


def test_loading_needs_the_op_library_and_nothing_else_of_ours(exported):
    code = """
        import sys, pytest, tensorflow as tf
        with pytest.raises(Exception, match="Op type not registered 'Tfsc"):
            tf.saved_model.load(sys.argv[1])
        tf.load_op_library(sys.argv[2])
        loaded = tf.saved_model.load(sys.argv[1])
        print(*loaded.serve([[0, 0, 0]], [[1, 2]])["classes"].numpy())
        assert "tf_sparseconv" not in sys.modules
    """
    model, path = exported
    scores = model({"features": np.float32([[1, 2]]), "coordinates": np.zeros((1, 4), np.int32)})
    assert int(run_python(code, path, sc.serving.op_library())) == CODES[np.argmax(scores)]


@pytest.mark.skipif(EMULATED, reason="the emulated GPU has no XLA")
def test_xla_refuses_our_ops_by_name(rng, exported):
    loaded = tf.saved_model.load(exported[1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="No registered 'Tfsc.*XLA"):
        tf.function(loaded.serve, jit_compile=True)(*cloud(rng))


def test_tflite_refuses_our_ops_by_name(exported):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(exported[1]))
    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    with pytest.raises(Exception, match="Tfsc\\w+' op is neither a custom op nor a flex op"):
        converter.convert()
