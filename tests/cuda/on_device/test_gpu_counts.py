"""What a step costs on a GPU, in things that the emulator can count."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from emulation import counting
from helpers import EMULATED, random_voxels

import tf_sparseconv as sc
from tf_sparseconv.layers._dense import Dense

pytestmark = pytest.mark.skipif(not EMULATED, reason="only the emulated GPU counts")

L, CUBE = sc.layers, sc.offsets.cube(3, 3)
SIZES_AND_FLAGS = 700  # bytes; below one for each row of the clouds here


def counts_of(run):
    run()  # traces, and brings constants to the device
    with counting(sc.serving.op_library()) as counts:
        run()
    return counts


def steps_of(model, voxels):
    """The counts of inference and of a training step."""
    batch = {"features": np.ones((len(voxels), 4), np.float32), "coordinates": voxels}
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    infer = tf.function(model)
    steps = [lambda: infer(batch), lambda: model.train_on_batch(batch, voxels[:, 1] % 20)]
    counts = [*map(counts_of, steps)]
    for each in counts:
        assert (each.attribute_queries, each.copies_to_pageable) == (0, 0)
    return counts


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_minkunet18_has_a_lean_step(rng, policy):
    model = sc.models.MinkUNet(4, 20, width=0.25, dtype=policy)
    voxels = random_voxels(rng, 300, side=24)
    inference, training = steps_of(model, voxels)
    assert 0 < inference.waits <= 10
    assert 0 < training.waits <= 12
    assert 0 < inference.launches <= 130
    assert 0 < training.launches <= 480
    assert max(training.bytes_to_host, inference.bytes_to_host) < len(voxels)


def test_ptv3_has_a_lean_step(rng):
    """It has all of the published network's layers, with fewer channels."""
    widths = {"enc_channels": (16,) * 5, "enc_num_head": (1,) * 5}
    widths |= {"dec_channels": (16,) * 4, "dec_num_head": (1,) * 4}
    model = sc.models.PointTransformerV3(4, 20, dtype="mixed_float16", **widths)
    inference, training = steps_of(model, random_voxels(rng, 300, side=24))
    assert 0 < inference.waits <= 22
    assert 0 < training.waits <= 22
    assert 0 < inference.launches <= 450
    assert 0 < training.launches <= 1560
    assert max(training.bytes_to_host, inference.bytes_to_host) < 1000  # a row has 32 or more


def test_a_dense_layer_on_plain_rows_waits_for_nothing():
    layer, rows = Dense(8), tf.sin(tf.ones([50, 8]))
    counts = counts_of(lambda: layer(rows))
    assert (counts.launches, counts.waits, counts.cub_calls) == (2, 0, 0)


def test_voxelizing_a_dataset_adds_nothing_on_the_gpu(rng):
    """There, TensorFlow's own means of segments would add atomically, in any order."""
    cloud = {key: rng.normal(size=(50, 3)) for key in ("positions", "features", "normals")}
    clouds = sc.data.voxelize(tf.data.Dataset.from_tensors(cloud), 0.5)
    with tf.device("GPU"):
        counts = counts_of(lambda: next(iter(clouds)))
    assert (counts.stock_ops, counts.launches) == (0, 0)


def test_inference_ends_a_block_in_the_convolutions_epilogue(rng):
    voxels = random_voxels(rng)
    x = sc.SparseTensor(np.float32(rng.normal(size=(len(voxels), 16))), voxels)
    block = sc.models.ConvBlock(16)
    eager, whole = block(x, residual=x), tf.function(lambda x: block(x, residual=x))
    np.testing.assert_array_equal(whole(x), eager)
    assert counts_of(lambda: whole(x)).launches == counts_of(lambda: block.conv(x)).launches


def test_sets_and_maps_are_built_once(rng):
    x = sc.SparseTensor(np.ones((3, 1)), [[0, 0, 0, 0], [0, 1, 0, 0], [0, 5, 0, 0]])
    counts = counts_of(
        lambda: (
            x.manager.coordinates(2),
            x.manager._map(CUBE, (1,) * 3, (2,) * 3, x.manager).lists(),
        )
    )
    assert (counts.launches, counts.waits) == (0, 0)


def lists_of(x):
    lists = x.manager.kernel_map(CUBE, 1, 1)
    return lists.neighbors_index, lists.neighbors_kernel_index, None, lists.neighbors_row_splits


def twin_of(x, **options):
    return sc.SparseTensor(x.features, x.coordinates, **options)


def points_of(x, dtype=tf.float64):
    return sc.PointTensor(x.features, positions_of(x, dtype) + 0.25)


def positions_of(x, dtype=tf.float32):
    return tf.cast(x.coordinates, dtype)[:, 1:]


def through_to_sparse(x):
    lengths = tf.cast(
        tf.math.unsorted_segment_sum(tf.ones_like(x.F[:, 0]), tf.cast(x.C, tf.int64)[:, 0], 2),
        tf.int32,
    )
    return {"features": x.features, "coordinates": x.coordinates, "row_lengths": lengths}


def layer_on(make, arguments=lambda x: [x], **options):
    layer = functools.cache(make)  # made on first use, as collecting tests must not start a device
    return lambda x: layer()(*arguments(x), **options)


def over_weighted_lists(x):
    index, element, _, splits = lists_of(x)
    weights = tf.ones([tf.shape(tf.cast(index, tf.int64))[0]]) * tf.reduce_mean(x.features**2)
    inverted = sc.ops.invert_neighbors_list(tf.shape(x.features)[0], index, splits, weights)
    sums = sc.ops.reduce_subarrays_sum(inverted.neighbors_attributes, inverted.neighbors_row_splits)
    inputs = x.features, inverted.neighbors_index, sums, inverted.neighbors_row_splits
    entries = index, element, weights, splits
    return sc.ops.sparse_conv_transpose(
        tf.ones([27, 4, 4]), None, *inputs, *entries, normalize=True
    )


def open3d_arguments(x):
    return x.features, positions_of(x), positions_of(x), 1.0


USES = {
    "convolution": layer_on(lambda: L.Conv3D(4, 3, normalize=True, activation="relu")),
    "generation": layer_on(lambda: L.Conv3DTranspose(4, 1, expand=True, normalize=True)),
    "depthwise": layer_on(lambda: L.DepthwiseConv3D(2, depth_multiplier=2)),
    "coordinates": lambda x: (
        x.with_features(tf.cast(sc.coordinates(x.with_tensor_stride(2)), x.dtype)) * x.features
    ),
    "pooling": lambda x: L.UpSampling3D()(L.MaxPooling3D()(x)),
    "broadcast": lambda x: L.Broadcast("concatenate")([x, L.GlobalMaxPooling()(x)]),
    "batch normalisation": layer_on(L.BatchNormalization, training=True),
    "group normalisation": layer_on(lambda: L.GroupNormalization(2)),
    "row lengths": layer_on(L.ToSparse, lambda x: [through_to_sparse(x)]),
    "pruning and union": lambda x: x + sc.nn.prune(x, twin_of(x)[:, :1] > 0),
    "joining": lambda x: sc.nn.concat_union([x * twin_of(x), twin_of(x)]),
    "duplicates": lambda x: twin_of(x, duplicates="first") + twin_of(x, duplicates="mean"),
    "from a manager": lambda x: sc.SparseTensor.from_manager(x.features, x.manager, 1),
    "dense": lambda x: sc.SparseTensor.from_dense(x.to_dense(origin=-8)),
    "ragged": lambda x: sc.SparseTensor.from_ragged(*x.to_ragged()),
    "tf.sparse": lambda x: sc.SparseTensor.from_tf_sparse(x.to_tf_sparse(16, -8)),
    "voxelize": lambda x: points_of(x, tf.float32).voxelize("first", 2),
    "devoxelize": lambda x: points_of(x).devoxelize(points_of(x).splat(), "linear", True),
    "points": lambda x: sc.nn.global_pool(points_of(x) + points_of(x)),
    "lists": lambda x: sc.ops.sparse_conv(
        tf.ones([27, 4, 4]), x.features, None, *lists_of(x), normalize=True
    ),
    "weighted lists": over_weighted_lists,
    "Open3D": layer_on(lambda: L.SparseConv(3, [3] * 3, normalize=True), open3d_arguments),
    "Open3D, transposed": layer_on(lambda: L.SparseConvTranspose(3, [3] * 3), open3d_arguments),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_no_features_or_coordinates_go_to_the_host(rng, use):
    voxels = random_voxels(rng, 1500, side=16)
    given = tf.sin(np.float32(rng.normal(size=(len(voxels), 4))))
    assert len(voxels) > SIZES_AND_FLAGS

    def both_ways(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            result = sc.features(use(sc.SparseTensor(features, voxels)))
        return result, tape.gradient(result, features)

    traced = tf.function(both_ways, [tf.TensorSpec([None, 4])], autograph=False)
    for run in (both_ways, traced):
        counts = counts_of(lambda run=run: run(given))
        assert counts.launches > 0
        assert counts.bytes_to_host < SIZES_AND_FLAGS


def test_a_copy_to_the_host_is_counted(rng):
    features = tf.sin(rng.normal(size=(1000, 4)))
    assert counts_of(lambda: (features + 1).numpy()).bytes_to_host == 32_000
