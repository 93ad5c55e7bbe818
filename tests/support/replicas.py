"""Training runs for test_distribute.py. Each needs a fresh process, to set up its devices."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_voxels

import tf_sparseconv as sc

CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy
EPSILON = 2**-10  # the op holds it in float32
REDUCTIONS = ["sum_over_batch_size", "mean_with_sample_weight", "sum"]
# Dealt to two replicas, some steps have an empty one, some no rows, and the last is short.
SIZES = [90, 15, 0, 60, 40, 0, 0, 0, 25]


def split_the_cpu(count):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(
        cpu, [tf.config.LogicalDeviceConfiguration()] * count
    )
    return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(count)])


def make_batches(sizes=SIZES):
    rng, batches = np.random.default_rng(0), []
    for index, size in enumerate(sizes):
        voxels = random_voxels(rng, size, items=1)
        features = rng.normal(index, 1 + index, (len(voxels), 4))  # each has its own statistics
        labels, weights = rng.integers(-1, 3, len(voxels)), rng.random(len(voxels))
        batches.append(({"features": features, "coordinates": voxels}, labels, weights))
    return batches


def joined(batches, replicas):
    steps = []
    for start in range(0, len(batches), replicas):
        group = [
            ({**x, "coordinates": x["coordinates"] + np.int32([item, 0, 0, 0])}, *rest)
            for item, (x, *rest) in enumerate(batches[start : start + replicas])
        ]
        steps.append(tf.nest.map_structure(lambda *parts: np.concatenate(parts), *group))
    return steps


def as_dataset(batches):
    spec = tf.nest.map_structure(lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), batches[0])
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=spec)
    return dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))


def make_model(reduction="sum_over_batch_size"):
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    keras.utils.set_random_seed(0)
    inputs = sc.Input(4)
    x = sc.layers.ToSparse()(inputs)
    x = sc.layers.Conv3D(5, 3, use_bias=False, kernel_regularizer="l2")(x)
    if reduction == REDUCTIONS[0]:  # the others differ only in the loss, and tracing is slow
        x = sc.layers.BatchNormalization("relu", momentum=0.5)(x)
        x = sc.models.Recompute(sc.models.ConvBlock(5, activation=None, momentum=0.5))(x)
    model = keras.Model(inputs, sc.layers.Conv3D(3, 1)(x))
    loss = CROSS_ENTROPY(from_logits=True, ignore_class=-1, reduction=reduction)
    model.compile(keras.optimizers.SGD(0.02, momentum=0.5), loss, metrics=["accuracy"])
    return model


def outcome(model, fit, evaluate, batches, **options):
    """The weights after two epochs, and all that was logged."""
    logs = fit(model, batches, epochs=2, validation_data=batches, verbose=0, **options).history
    return [*model.get_weights(), *logs.values(), evaluate(model, batches, verbose=0)]


def on_one_device(replicas, **options):
    batches = as_dataset(joined(make_batches(), replicas))
    model = make_model(**options)
    return outcome(model, keras.Model.fit, keras.Model.evaluate, batches, shuffle=False)


def on_replicas(strategy, **options):
    with strategy.scope():
        model = make_model(**options)
    return outcome(model, sc.distribute.fit, sc.distribute.evaluate, as_dataset(make_batches()))


def normalized_with_two_derivatives(layer, rows):
    with tf.GradientTape() as outer:
        outer.watch(rows)
        with tf.GradientTape() as inner:
            inner.watch(rows)
            output = layer(rows, training=True)
            total = tf.reduce_sum(tf.sin(output))
        first = inner.gradient(total, rows)
        penalty = tf.reduce_sum(tf.sin(first + rows))
    return output, first, outer.gradient(penalty, rows)


def normalize_on_replicas(strategy, parts, **options):
    with strategy.scope():
        layer = sc.layers.BatchNormalization(epsilon=EPSILON, **options)
        layer.build((None, parts[0].shape[1]))
    values = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(parts[context.replica_id_in_sync_group], layer.compute_dtype)
    )
    step = tf.function(lambda: strategy.run(normalized_with_two_derivatives, (layer, values)))
    return [np.concatenate(strategy.experimental_local_results(each)) for each in step()]


def normalization_cases():
    rng = np.random.default_rng(0)
    parts = [rng.normal(mean, 1, (count, 5)) for mean, count in ((0, 7), (3, 300))]
    return {
        "float64": parts,
        "float32": [np.float32(part + 1000) for part in parts],  # the mean swamps the variance
        "mixed_float16": [np.float16(part) for part in parts],
    }


def run_on_logical_devices():
    strategy, results = split_the_cpu(2), {}
    for dtype, parts in normalization_cases().items():
        results[dtype] = normalize_on_replicas(strategy, parts, dtype=dtype)
    results["apart"] = normalize_on_replicas(
        strategy, normalization_cases()["float64"], dtype="float64", synchronized=False
    )
    for reduction in REDUCTIONS:
        results[reduction] = on_replicas(strategy, reduction=reduction)
    return results


def run_as_worker():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = on_replicas(strategy)
    with strategy.scope():
        model = make_model("sum")
    own_order = make_batches([90, 15])[:: 1 - 2 * strategy.cluster_resolver.task_id]
    with pytest.raises(ValueError, match="their sequences differ.* Give a seed"):
        sc.distribute.fit(model, as_dataset(own_order), verbose=0)
    assert model.optimizer.iterations == 0
    return results
