"""Cross-attention, as an op and as a layer."""

import keras
import numpy as np
import oracle
import pytest
import tensorflow as tf
from exported import check_exports, shaken
from helpers import (
    BAD_INPUT,
    TOLERANCE,
    as_float64,
    assert_close,
    check_gradients,
    random_tensor,
    random_voxels,
    too_large_to_emulate,
)

import tf_sparseconv as sc

L = sc.layers


@pytest.mark.parametrize(
    ("dtype", "heads", "width"),
    [("float64", 2, 7), ("float32", 3, 16), ("float16", 1, 33), ("bfloat16", 2, 8)],
)
def test_the_op_and_its_gradients(rng, dtype, heads, width):
    """Either side may be the longer one, or empty."""
    splits, key_splits = np.cumsum([[0, 3, 1700, 0, 5, 1, 0], [0, 0, 9, 4, 130, 1, 0]], axis=1)
    q, g, k, v = (
        tf.cast(rng.normal(size=(rows, heads, width)), dtype)
        for rows in (splits[-1], splits[-1], key_splits[-1], key_splits[-1])
    )
    with tf.GradientTape() as tape:
        tape.watch([q, k, v])
        y = sc.ops.segment_attention(q, k, v, splits, key_row_splits=key_splits)
    dq, dk, dv = tape.gradient(y, [q, k, v], g)

    def flat(*parts):
        return np.hstack([as_float64(each).reshape(len(each), -1) for each in parts])

    expected = oracle.cross_attention(flat(q), flat(k, v), splits, key_splits, heads, flat(g))
    for found, wanted in zip([flat(y), flat(dq), flat(dk, dv)], expected, strict=True):
        assert_close(found, wanted, TOLERANCE[dtype])


def test_a_learnt_scale_in_a_graph(rng):
    def attend(q, k, v, scale):
        y = sc.ops.segment_attention(q, k, v, [0, 2, 6], scale, key_row_splits=[0, 3, 5])
        return tf.reshape(y, [6, 6])

    specs = [tf.TensorSpec([None, 2, None], tf.float64)] * 3 + [tf.TensorSpec([], tf.float64)]
    arguments = [*(rng.normal(size=(rows, 2, 3)) for rows in (6, 5, 5)), 0.7]
    check_gradients(tf.function(attend, specs), arguments, rng, order=1)


@pytest.mark.parametrize(("rows", "keys"), [(0, 0), (3, 0), (0, 3)])
def test_an_empty_side_gives_zeros(rows, keys):
    q, k = tf.ones([rows, 2, 4]), tf.ones([keys, 2, 4])
    with tf.GradientTape() as tape:
        tape.watch([q, k])
        y = sc.ops.segment_attention(q, k, k, [0, rows], key_row_splits=[0, keys])
    for found, like in zip([y, *tape.gradient(y, [q, k])], [q, q, k], strict=True):
        np.testing.assert_array_equal(found, 0 * like, strict=True)


def by_keras(layer, features, clouds, contexts):
    """Each row by itself, through Keras's attention with the layer's weights."""
    theirs = keras.layers.MultiHeadAttention(2, 3, dtype="float64")
    theirs.build((None, None, 6), (None, None, 5))
    q, q_bias, kv, kv_bias, *proj = layer.get_weights()
    weights = q, q_bias, kv[:, :6], kv_bias[:6], kv[:, 6:], kv_bias[6:], *proj
    theirs.set_weights([a.reshape(b.shape) for a, b in zip(weights, theirs.weights, strict=True)])
    result = np.zeros(features.shape)
    for cloud, context in enumerate(contexts):
        result[clouds == cloud] = theirs(features[None, clouds == cloud], context[None])[0]
    return result


@pytest.mark.parametrize("kind", ["dense", "masked", "given a mask", "sparse", "points"])
def test_the_layer_is_keras_attention_on_each_cloud(rng, kind):
    x, other = random_tensor(rng, 6, items=3), random_tensor(rng, 5, items=3)
    clouds, theirs = x.coordinates.numpy()[:, 0], other.coordinates.numpy()[:, 0]
    context, tokens = other, [other.numpy()[theirs == cloud] for cloud in range(3)]
    if kind == "points":
        x = sc.PointTensor(x.features, rng.random((len(clouds), 3)), batch_index=clouds)
        context = sc.PointTensor(other.features, rng.random((len(theirs), 2)), batch_index=theirs)
    elif kind != "sparse":
        context = tokens = rng.normal(size=(3, 4, 5))
    if kind == "masked":
        context[0, 1] = context[2, 2:] = 0
        tokens = [each[each.any(axis=1)] for each in context]
        context = keras.layers.Masking(dtype="float64")(context)
    mask = None
    if kind == "given a mask":
        mask = np.array([[1, 0, 1, 1], [0, 0, 0, 1], [1, 1, 1, 1]], bool)
        tokens = [each[kept] for each, kept in zip(context, mask, strict=True)]
    layer = L.CrossAttention(2, dtype="float64")
    layer([x, context])
    layer.set_weights([rng.normal(size=each.shape) / 2 for each in layer.weights])
    y = layer([x, context], **({} if mask is None else {"mask": mask}))
    assert type(y) is type(x)
    assert_close(y, by_keras(layer, x.numpy(), clouds, tokens), 1e-6)


def conditioned():
    inputs = {**sc.Input(4), "words": keras.Input((None,), dtype="int32", name="words")}
    x = L.ToSparse()({key: inputs[key] for key in ("features", "coordinates")})
    words = keras.layers.Embedding(9, 3, mask_zero=True)(inputs["words"])
    x = x + L.CrossAttention(2, scale=0.8)([x, words])
    x = L.CrossAttention(1)([L.CollapseAxis(0, "mean")(x), x])
    return sc.Model(inputs, L.ToFeatures()(L.Conv2D(2, 3)(x)))


def conditioned_batch(rng, count=50, items=3):
    voxels = random_voxels(rng, count, items=items)
    words = rng.integers(0, 9, (items if count else 0, 5), np.int32)
    words[:1] = 0
    return {"features": rng.random((len(voxels), 4), "f4"), "coordinates": voxels, "words": words}


def test_a_conditioned_model_trains_and_reloads(rng, tmp_path):
    model, batch = conditioned(), conditioned_batch(rng)
    with tf.GradientTape() as tape:
        y = model(batch)
    assert all(np.any(tf.convert_to_tensor(x)) for x in tape.gradient(y, model.trainable_weights))
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(batch), y, 2e-5)


@pytest.mark.slow
@too_large_to_emulate
def test_a_conditioned_model_exports(rng, tmp_path):
    batches = [conditioned_batch(rng, *sizes) for sizes in [(50, 3), (1, 1), (0, 1)]]
    check_exports(shaken(conditioned(), rng, batches[0]), batches, tmp_path)


def test_refusals(rng):
    x, q = random_tensor(rng, 6, "float32"), tf.ones([5, 2, 3])

    def attend(key, value, key_splits):
        return sc.ops.segment_attention(q, key, value, [0, 5], key_row_splits=key_splits)

    for call, message in [
        (lambda: attend(q[:4], q[:4], None), "key: .*pass key_row_splits"),
        (lambda: attend(q[:4], q[:3], [0, 4]), "value: has shape"),
        (lambda: attend(q[:, :1], q[:, :1], [0, 5]), "key: has shape"),
        (lambda: attend(q[:4], q[:4], [0, 5]), r"key_row_splits\[1\]"),
        (lambda: attend(q, q, [0, 2, 5]), "key_row_splits: gives 2 ranges"),
        (lambda: L.CrossAttention(2)(x), r"expected \[x, context\]"),
        (lambda: L.CrossAttention(4)([x, q[:2]]), "num_heads"),
        (lambda: L.CrossAttention(2)([x, q]), "context: expected as many clouds"),
        (lambda: L.CrossAttention(2)([x, q[0]]), r"context: expected shape \[clouds, tokens"),
        (lambda: L.CrossAttention(2)([x, q], mask=tf.ones([2, 5])), "mask: expected shape"),
        (lambda: L.CrossAttention(2)([x, x], mask=tf.ones([2, 5])), "mask: is only for a dense"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            call()
