"""Point Transformer V3 and its layers, as a user trains, saves and serves them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import TOLERANCE, assert_close, random_tensor, too_large_to_emulate

import tf_sparseconv as sc

L, M = sc.layers, sc.models
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def small(num_classes=3, variant="v3", **options):
    return M.PointTransformerV3(4, num_classes, variant, **zoo.SMALL_TRANSFORMER | options)


def gradients(model, batch):
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(tf.sin(sc.features(model(batch, training=True))))
    return [total, *tape.gradient(total, model.trainable_weights)]


@too_large_to_emulate
@pytest.mark.parametrize(
    ("variant", "policy", "recompute"),
    [("v3", "mixed_bfloat16", True), ("sonata", "float32", False)],
)
def test_it_learns_saves_and_serves(rng, tmp_path, variant, policy, recompute):
    batch = zoo.voxel_batch(rng, count=120)
    labels = batch["features"][:, :3].argmax(axis=1)
    model = small(3, variant, dtype=policy, recompute=recompute, layer_scale=0.5, proj_drop=0.05)
    model.compile(keras.optimizers.Adam(0.02), LOSS)
    losses = model.fit(batch, labels, epochs=40, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    expected = model(batch)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert loaded.get_config() == model.get_config()
    np.testing.assert_array_equal(loaded(batch), expected)
    if variant == "sonata":
        model.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(tmp_path / "served")
        assert_close(served.serve(batch), expected, TOLERANCE["float32"])


def test_recomputing_changes_no_gradient(rng):
    batch, results = zoo.voxel_batch(rng), []
    for recompute in (False, True):
        keras.utils.set_random_seed(1)
        results.append(gradients(small(recompute=recompute, dtype="float64"), batch))
    for plain, again in zip(*results, strict=True):
        np.testing.assert_allclose(again, plain, rtol=1e-9, atol=1e-12)


def test_only_training_shuffles_the_orders(rng):
    model, batch = small(variant="sonata", drop_path=0), zoo.voxel_batch(rng, count=90)
    assert len({model(batch).numpy().tobytes() for _ in range(3)}) == 1
    assert len({model(batch, training=True).numpy().tobytes() for _ in range(4)}) > 1
    fixed = small(variant="sonata", drop_path=0, shuffle_orders=False)
    fixed.set_weights(model.get_weights())
    np.testing.assert_array_equal(fixed(batch, training=True), model(batch))


def test_training_drops_whole_rows_of_a_branch(rng):
    x, block = (
        random_tensor(rng, 4, count=400, side=9),
        M.TransformerBlock(1, 8, drop_path=0.5, dtype="float64"),
    )
    block.build(x.shape)
    for weight in block.weights:
        weight.assign(np.zeros(weight.shape))
    block.narrow.bias.assign(np.ones(4))
    assert_close(block(x), x.numpy() + 1)
    added = np.round(block(x, training=True).numpy() - x.numpy(), 9)
    assert {tuple(row) for row in added} == {(0, 0, 0, 0), (2, 2, 2, 2)}
    assert 0.8 < added.mean() < 1.2


@pytest.mark.parametrize(
    "voxels", [np.zeros((0, 4)), [[0, 0, 0, 0]], [[2, -7, -900, 5], [2, -8, -900, 5]]], ids=len
)
def test_no_voxels_one_voxel_and_empty_clouds(rng, voxels):
    batch = {"features": tf.ones([len(voxels), 4]), "coordinates": np.int32(voxels)}
    model = small(enable_flash=False)
    assert model(batch).shape == (len(voxels), 3)
    assert all(np.isfinite(each).all() for each in [*gradients(model, batch), *model.weights])


@pytest.mark.parametrize("options", [{}, {"depth": 8}])
def test_a_cloud_does_not_depend_on_its_batch(rng, options):
    batch, model = zoo.voxel_batch(rng, count=120), small(**options)
    first = batch["coordinates"][:, 0] == 0
    batch["coordinates"][~first, 1] += 60
    alone = model({key: value[first] for key, value in batch.items()})
    assert_close(model(batch)[first], alone, TOLERANCE["float32"])


def test_an_encoder_classifies_whole_clouds_and_a_backbone_keeps_its_voxels(rng):
    x = random_tensor(rng, 4, "float32", rank=2)
    assert small(5, cls_mode=True, rank=2)(x).shape == (2, 5)
    assert small(None, rank=2)(x).manager is x.manager


@keras.saving.register_keras_serializable("tests")
class ByHand(sc.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.steps = [L.WindowAttention(2, 3, 1), L.WindowAttention(1), M.TransformerBlock(2, 8)]

    def call(self, batch):
        x = sc.SparseTensor(batch["features"], batch["coordinates"])
        for step in self.steps:
            x = step(x)
        return sc.nn.serialized_attention(keras.ops.concatenate([x, x, x], -1), 2, 8).F


def test_attention_in_a_subclassed_model(rng, tmp_path):
    model, batch = ByHand(), zoo.voxel_batch(rng)
    expected = model.predict(batch, verbose=0)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(batch), expected, 2e-5)


def test_bad_settings_are_named():
    for options, message in [
        ({"enc_num_head": (3, 2)}, "num_heads: is 3, which must divide the 4 channels"),
        ({"enc_channels": (4,)}, "enc_channels: expected 2 values"),
        ({"order": ("z", "y")}, "order: expected one of"),
        ({"attn_drop": 0.1}, "attn_drop: is not supported"),
        ({"drop_path": 1}, "drop_path"),
        ({"enc_chanels": 3}, "enc_chanels"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            small(**options)
