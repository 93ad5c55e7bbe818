"""Portable SavedModels and ONNX files, run in processes that cannot import this package."""

import subprocess

import keras
import numpy as np
import pytest
import scans
import tensorflow as tf
import zoo
from exported import (
    assert_alike,
    check_exports,
    check_onnx,
    export_both,
    run_exported,
    shaken,
    with_edge_cases,
)
from helpers import too_large_to_emulate
from onnx_cpp import build_example, needs_onnx_cpp

import tf_sparseconv as sc

pytestmark = too_large_to_emulate
L, M = sc.layers, sc.models
SIGNATURE = [
    {"features": tf.TensorSpec([None, 4]), "coordinates": tf.TensorSpec([None, 4], tf.int32)}
]


def with_attention():
    inputs = sc.Input(4)
    x = L.ToSparse()(inputs)
    outputs = {order: L.SerializedAttention(2, 9, order)(x) for order in ("z", "hilbert-trans")}
    outputs["shrunk"] = L.SerializedAttention(1, 500, "hilbert", shrink_patches=True, depth=5)(x)
    outputs["windows"] = L.WindowAttention(2, [2, 3, 4], shift=1)(L.MaxPooling3D()(x))
    outputs["whole"] = L.WindowAttention(4)(L.LayerNormalization()(x))
    return zoo.finish(inputs, outputs)


def with_stock_layers():
    inputs = sc.Input(4)
    x = keras.layers.Dense(8, "gelu")(L.Conv3D(6, 3)(L.ToSparse()(inputs)))
    x = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(x))
    x = keras.layers.Concatenate()([keras.layers.LayerNormalization()(x), keras.layers.PReLU()(x)])
    x = L.BatchNormalization()(keras.layers.Add()([L.Conv3D(16, 2)(x), x]))
    grid = keras.layers.Conv3D(3, 2, activation="swish")(L.ToDense([4] * 3, origin=-2)(x))
    outputs = {"rows": keras.layers.Softmax()(x), "pooled": keras.layers.Flatten()(grid)}
    return sc.Model(inputs, outputs)


class Geometry(sc.Model):
    """What users' layers ask of a manager. Which operand a union keeps depends on the data."""

    def call(self, batch):
        x = sc.SparseTensor(batch["features"], batch["coordinates"], duplicates="first")
        cell = sc.offsets.cube(2, 3)
        coarse = sc.nn.pool(x, cell, 2)
        pruned = sc.nn.prune(coarse, coarse[:, :1] > 1)
        lists = x.manager.kernel_map(sc.offsets.cube(3, 3), 2, 1, transposed=True)
        heads = tf.reshape(x.F, [-1, 2, 2])
        return {
            "united": (pruned - coarse).F,
            "finer": sc.nn.unpool(coarse + pruned, cell, 2, reduce="mean").F,
            "parents": x.manager.parent_rows(1, 4),
            "found": x.manager.find(x.C // [1, 2, 2, 2], 1),
            "index": lists.neighbors_index,
            "elements": lists.neighbors_kernel_index,
            "codes": sc.ops.serialize(x.C, "hilbert", 4),
            "attended": sc.ops.segment_attention(heads, heads, heads, [0, 0, tf.shape(heads)[0]]),
        }


MODELS = {
    "voxels": (zoo.voxel_model, zoo.voxel_batch),
    "points": (zoo.point_model, zoo.point_batch),
    "open3d": (zoo.open3d_model, zoo.open3d_batch),
    "nested": (zoo.nested_model, zoo.voxel_batch),
    "attention": (with_attention, zoo.voxel_batch),
    "stock": (with_stock_layers, zoo.voxel_batch),
    "geometry": (Geometry, zoo.voxel_batch),
    "minkunet": (lambda: M.MinkUNet(4, 3, "14", width=1 / 8, recompute=True), zoo.voxel_batch),
    "resnet": (lambda: M.ResNet(4, 3, "50", width=1 / 32), zoo.voxel_batch),
    "spvcnn": (lambda: M.SPVCNN(4, 3, 0.25, width=1 / 8), zoo.point_batch),
    "ptv3": (lambda: M.PointTransformerV3(4, 3, **zoo.SMALL_TRANSFORMER), zoo.voxel_batch),
}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_are_those_of_keras(rng, tmp_path, name):
    """On a batch with negative coordinates, on one row, and on none."""
    make, make_batch = MODELS[name]
    batch = make_batch(rng, count=90)
    batches = with_edge_cases(batch)[: 2 if name == "stock" else 3]  # whose Conv3D needs an item
    check_exports(shaken(make(), rng, batch), batches, tmp_path)


def test_second(rng, tmp_path):
    batch = zoo.voxel_batch(rng)
    batch["coordinates"][:, 1:] += 2
    check_exports(shaken(M.SECOND(4, (8, 8, 24), width=1 / 8), rng, batch), [batch], tmp_path)


@pytest.mark.parametrize("rank", [1, 4])
def test_many_rows_in_float64(rng, tmp_path, rank):
    """Enough for several tiles, for slots that keys share, and for a patch in several pieces."""
    keras.config.set_dtype_policy("float64")
    inputs = sc.Input(4, rank, dtype="float64")
    x = L.Conv(rank, 4, 3)(L.ToSparse()(inputs))
    x = L.SerializedAttention(4, 1500, "hilbert")(L.BatchNormalization("relu")(x)) + x
    model = sc.Model(inputs, L.Broadcast()([x, L.GlobalMaxPooling()(x)]))
    cells = rng.integers(-9000 if rank == 1 else -7, 7, (6000, 1 + rank))
    voxels = rng.permutation(np.unique(np.c_[cells[:, :1] % 2, cells[:, 1:]], axis=0))
    batch = {"features": rng.normal(size=(len(voxels), 4)), "coordinates": np.int32(voxels)}
    check_exports(shaken(model, rng, batch), [batch], tmp_path, 1e-12)


def test_a_subclassed_keras_model_in_half_precision(rng, tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    batch = zoo.voxel_batch(rng)
    model = shaken(zoo.Subclassed(), rng, batch)
    with pytest.raises(ValueError, match="input_signature: is needed"):
        sc.serving.export_onnx(model, tmp_path / "model.onnx")
    keras.config.set_dtype_policy("float32")
    exact = shaken(zoo.Subclassed(), rng, batch)
    exact.set_weights(model.get_weights())
    export_both(model, tmp_path, input_signature=SIGNATURE)
    assert_alike(run_exported(tmp_path, [batch]), [exact(batch)])
    served = tf.saved_model.load(tmp_path / "portable")
    assert served.serve(batch).keys() == {"y"}


def test_nan_passes_through_max_pooling(rng, tmp_path):
    inputs, batch = sc.Input(4), zoo.voxel_batch(rng)
    x = L.ToSparse()(inputs)
    model = sc.Model(inputs, {"near": L.MaxPooling3D()(x), "all": L.GlobalMaxPooling()(x)})
    batch["features"][[0, 9, -1], [0, 1, 2]] = np.nan
    expected = {key: np.array(sc.features(y)) for key, y in model(batch).items()}
    assert [np.isnan(each).sum() for each in expected.values()] == [3, 3]
    export_both(model, tmp_path)
    for way, (found,) in run_exported(tmp_path, [batch]).items():
        np.testing.assert_equal(found, expected, way)


def small_model(kind=sc.Model, layer=None):
    inputs = sc.Input(4)
    x = L.Conv3D(2, 3, strides=2)(L.ToSparse()(inputs))
    return kind(inputs, L.ToFeatures()(layer(x) if layer else x))


def test_bad_input_is_an_error_and_never_a_wrong_answer(rng, tmp_path):
    model, good = small_model(), zoo.voxel_batch(rng)
    export_both(model, tmp_path)
    voxels, far = good["coordinates"], np.int32([[0] + [2**30] * 3, [0] + [-(2**30)] * 3])
    batches = {
        "same voxel|are both": good | {"coordinates": voxels[[0, *range(len(voxels) - 1)]]},
        "batch index": good | {"coordinates": voxels - np.int32([1, 0, 0, 0])},
        "features: must have a row": good | {"features": good["features"][1:]},
        "limit of a portable model": good | {"coordinates": np.r_[far, voxels[2:]]},
    }
    found = run_exported(tmp_path, [*batches.values(), good])
    wide = found["onnx_with_library"][3]  # which has keys of 128 bits
    assert_alike({"library": [wide]}, [model(batches["limit of a portable model"])])
    for way, results in found.items():
        for pattern, result in zip(batches, results, strict=False):
            if result is not wide:
                assert any(each in str(result.get("error")) for each in pattern.split("|")), way
    assert_alike({way: results[-1:] for way, results in found.items()}, [model(good)])


class InACondition(keras.layers.Layer):
    def call(self, x):
        def pooled():
            return sc.nn.pool(x, sc.offsets.cube(3, 3)).features

        return tf.cond(tf.size(sc.features(x)) > 9, pooled, lambda: sc.features(x))


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    inputs = sc.PointInput(4)
    y = L.ContinuousConv(2, 2, name="fluid")(L.ToPoints()(inputs), extents=1.0)
    bessel = keras.layers.Lambda(lambda x: tf.math.bessel_i0(sc.features(x)), name="bessel")
    for model, exports, message in [
        (sc.Model(inputs, y), ("onnx", "portable"), "'fluid' .* no portable form"),
        (small_model(layer=InACondition(name="maybe")), ("onnx", "portable"), "'maybe' .*tf.cond"),
        (small_model(layer=bessel), ("onnx",), "'bessel' .* no ONNX form"),
    ]:
        for form in exports:
            with pytest.raises(ValueError, match=message):
                getattr(sc.serving, f"export_{form}")(model, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_keras_own_export_works_or_names_the_cure(rng, tmp_path):
    batch, plain = zoo.voxel_batch(rng), small_model(keras.Model)
    plain(batch)
    with pytest.raises(ValueError, match="sc.serving.export_onnx"):
        plain.export(tmp_path / "model.onnx", format="onnx")
    assert not any(tmp_path.iterdir())
    model = small_model()
    model.export(tmp_path / "model.onnx", format="onnx")
    assert_alike(run_exported(tmp_path, [batch], ["onnx"]), [{"output": model(batch)}])


def test_every_op_of_a_portable_model_is_a_stock_one(tmp_path):
    """Those that TensorFlow's own `tf.raw_ops` lists, which loading a library does not add to."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    sc.serving.export_portable(with_attention(), tmp_path / "portable")
    saved = SavedModel.FromString((tmp_path / "portable/saved_model.pb").read_bytes())
    graph = saved.meta_graphs[0].graph_def
    ops = {node.op for f in graph.library.function for node in f.node_def}
    ops |= {node.op for node in graph.node}
    assert "Softmax" in ops and ops <= set(dir(tf.raw_ops)) and not any("PyFunc" in x for x in ops)


@pytest.fixture(scope="module")
def aerial_onnx(tmp_path_factory):
    path = tmp_path_factory.mktemp("aerial") / "model.onnx"
    assert scans.run("export", "aerial", path) == 0
    return path


@pytest.fixture
def scan():
    points, aerial = scans.scene(4, side=16), sc.scans.load("aerial")
    points |= {axis: points[axis] + 0.003 for axis in "xyz"}  # off the voxels' faces
    batch = {
        "positions": np.column_stack([points[axis] for axis in "xyz"]),
        "features": np.column_stack([points[name] for name in aerial.attributes]).astype("f4"),
    }
    return points, aerial, batch


@needs_onnx_cpp
def test_a_cpp_program_classifies_a_scan(aerial_onnx, scan, tmp_path):
    points, aerial, batch = scan
    np.savetxt(tmp_path / "points.txt", np.column_stack([*batch.values()]))
    command = [build_example(tmp_path / "classify"), sc.serving.onnx_library(), aerial_onnx]
    printed = subprocess.check_output(command, input=(tmp_path / "points.txt").read_bytes())
    assert np.mean(np.int32(printed.split()) == aerial.predict(points).codes) > 0.998
    refused = subprocess.run(command, input="1 2 3 4", capture_output=True, text=True)
    assert refused.returncode == 1 and "needs 6 numbers" in refused.stderr


def test_the_command_exports_from_raw_points(aerial_onnx, scan):
    points, aerial, batch = scan
    check_onnx(aerial_onnx)
    assert scans.run("export", "aerial", aerial_onnx.with_name("portable"), "--portable") == 0
    batch["positions"][7] = np.nan
    expected = aerial.predict(points | dict(zip("xyz", batch["positions"].T, strict=True))).codes
    results = run_exported(aerial_onnx.parent, with_edge_cases(batch))
    for way, (found, one, none) in results.items():
        assert [str(each.get("error", "")) for each in (found, one, none)] == [""] * 3, way
        assert found["classes"][7] == -1 and np.mean(found["classes"] == expected) > 0.998
        assert one["classes"].shape == (1,) and none["classes"].shape == (0,)
