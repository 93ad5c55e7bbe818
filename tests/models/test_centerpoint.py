"""CenterPoint, as it is used. test_centerpoint_recorded.py checks its arithmetic."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from detectors import CLASSES, RANGE, VOXEL, detector, randomized, scenes, varied
from helpers import BAD_INPUT, assert_close

import tf_sparseconv as sc

EVERYWHERE = (-1e3,) * 3 + (1e3,) * 3


@pytest.fixture(scope="module")
def model():
    made = detector(velocity=True, center_range=EVERYWHERE)
    return varied(made, np.random.default_rng(0))


def assert_same(found, expected, tolerance=1e-5):
    tf.nest.map_structure(lambda *both: assert_close(*both, tolerance), found, expected)


def random_maps(rng, model, clouds=2):
    return {
        f"head{i}.{name}": tf.constant(rng.normal(size=(clouds, 7, 4, x.out.filters)), tf.float32)
        for i, head in enumerate(model.dense_head.heads_list)
        for name, x in head.branches.items()
    }


def test_the_residual_backbone_is_seconds(rng, model):
    second = sc.models.SECOND(4, (56, 32, 24), residual=True, width=1 / 16)
    second = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(second))
    second.set_weights(model.backbone_3d.get_weights())
    voxels = model.voxelize(scenes(rng))
    assert_close(second(voxels), model.backbone_3d(voxels).to_dense((7, 4)), 0)


def test_a_cloud_gets_the_same_boxes_alone_and_from_the_whole_maps(rng, model):
    batch = scenes(rng, points=(80, 0, 50, 0), boxes=(1, 1, 1, 1))
    found = model.detect(batch, 0.0, 0.1)
    assert_same(found, model.decode(model(batch), 0.0, 0.1))
    assert len(found["row_splits"]) == 5
    for item, rows in enumerate(np.split(range(len(found["scores"])), found["row_splits"][1:-1])):
        cloud = {key: batch[key][batch["batch_index"] == item] for key in ("positions", "features")}
        alone = model.detect(cloud, 0.0, 0.1)
        assert alone.pop("row_splits").numpy().tolist() == [0, len(rows)] and len(rows)
        assert_same(alone, {key: tf.gather(found[key], rows) for key in alone})
        assert np.all(np.diff(alone["scores"]) <= 0)


def test_points_that_are_not_finite_or_outside_the_range_are_left_out(rng, model):
    cloud = {key: scenes(rng)[key] for key in ("positions", "features")}
    strays = {
        "positions": [[np.nan, 1, 1], [1e30, 1, 1], [0, -1e-9, 1], [0, 1, 1]],
        "features": np.float32([[0], [0], [0], [np.inf]]),
    }
    both = {key: np.concatenate([strays[key], cloud[key]]) for key in cloud}
    assert_same(model.detect(both), model.detect(cloud), 0)


def test_detect_follows_a_changed_setting(rng, model, monkeypatch):
    batch = scenes(rng)
    assert len(model.detect(batch, 0.0, None)["scores"]) == 2 * 2 * 12
    monkeypatch.setattr(model, "top_k", 3)
    assert len(model.detect(batch, 0.0, None)["scores"]) == 2 * 2 * 3


def test_a_box_drops_only_those_of_its_own_head(rng, model):
    maps = random_maps(rng, model, clouds=1)
    every = model.decode(maps, 0.0, None)
    overlaps, heads, kept = sc.ops.box_iou(*[every["boxes"]] * 2).numpy(), every["labels"] == 1, []
    for row in range(24):
        if not any(overlaps[row, other] > 0.1 and heads[row] == heads[other] for other in kept):
            kept.append(row)
    assert len(kept) < 24 and np.triu(overlaps[np.ix_(kept, kept)], 1).max() > 0.1
    assert_close(model.decode(maps, 0.0, 0.1)["boxes"], tf.gather(every["boxes"], kept), 0)


def test_the_least_loss_gives_the_boxes_back(rng):
    """With heads out of the classes' order, and more proposals asked for than there are cells."""
    model, batch = detector(velocity=True, top_k=500), scenes(rng)
    batch["boxes"][:, :2] = [[-2, 0.3], [0.1, 2.7], [2.7, 1], [-2, 0.3], [1, 1]]
    maps = tf.nest.map_structure(tf.Variable, random_maps(rng, model))

    @tf.function
    def descend():
        for step in tf.range(400.0):
            with tf.GradientTape() as tape:
                loss = model.compute_loss(batch, y_pred=maps)
            values = tf.nest.flatten(maps)
            for value, gradient in zip(values, tape.gradient(loss, values), strict=True):
                value.assign_sub(0.3 * 0.98**step * tf.sign(gradient))

    descend()
    found = model.decode(maps, 0.5)
    assert np.array_equal(found["row_splits"], batch["box_row_splits"])
    order = np.lexsort([found["labels"], [0, 0, 0, 1, 1]])
    assert np.array_equal(found["labels"].numpy()[order], batch["box_labels"])
    assert_close(found["boxes"].numpy()[order], batch["boxes"], 1e-3)


def loss_and_gradients(model, batch, maps):
    with tf.GradientTape() as tape:
        tape.watch(maps)
        loss = model.compute_loss(batch, y_pred=maps)
    return loss, tape.gradient(loss, maps)


def test_an_unknown_velocity_costs_nothing(rng, model):
    batch, maps = scenes(rng), random_maps(rng, model)
    batch["boxes"][:, 7:] = np.nan
    without = {key: maps[key] for key in maps if not key.endswith("vel")}
    loss, gradients = loss_and_gradients(model, batch, maps)
    assert not any(np.any(gradients.pop(f"head{i}.vel")) for i in range(2))
    assert_same((loss, gradients), loss_and_gradients(detector(), batch, without))


def test_by_default_the_velocity_weighs_less_and_the_heading_does_not(model):
    assert model.code_weights == (1,) * 8 + (0.2, 0.2)


def test_boxes_that_are_far_away_flat_or_unlabelled_are_left_out(rng, model):
    batch, maps = scenes(rng, boxes=(2, 6)), random_maps(rng, model)
    batch["boxes"][4, 0], batch["boxes"][5, 3], batch["boxes"][6, 5] = 30, 0, 0
    batch["box_labels"][7] = -1
    fewer = {key: batch[key][:4] for key in ("boxes", "box_labels")}
    fewer = {**batch, **fewer, "box_row_splits": [0, 2, 4]}
    assert_same(*(loss_and_gradients(model, each, maps) for each in (batch, fewer)), 0)


@pytest.mark.parametrize("count", [0, 2000])
def test_a_cloud_may_have_any_number_of_boxes(rng, model, count):
    batch = scenes(rng, boxes=(count, 0))
    batch["boxes"][:1, 3:5] = 1e30
    results = tf.nest.flatten(loss_and_gradients(model, batch, random_maps(rng, model)))
    assert results[0] > 0 and all(np.isfinite(each).all() for each in results)


@pytest.mark.slow
def test_training_resumes_to_the_bit(rng, tmp_path):
    model, batches = detector(max_voxels=40), [scenes(rng), scenes(rng, (30, 0), (1, 1))]
    model.backbone_3d.trainable = False
    model.compile(keras.optimizers.Adam(0.01))
    first = model.fit(batches, epochs=5, verbose=0).history["loss"]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    later = [each.fit(batches, verbose=0).history["loss"] for each in (model, loaded)]
    assert later[0] == later[1] and later[0][0] < first[0] / 2
    assert_same(loaded.get_weights(), model.get_weights(), 0)


def weights_by_part(model):
    return [np.concatenate([x.ravel() for x in part.get_weights()]) for part in model.layers]


@pytest.mark.parametrize(
    "policy", [pytest.param("mixed_float16", marks=pytest.mark.slow), "mixed_bfloat16"]
)
def test_mixed_precision(rng, policy):
    model, halved = (detector(heads=None, width=1 / 4, dtype=x) for x in (None, policy))
    model, batch = randomized(model, rng), scenes(rng)
    halved.set_weights(model.get_weights())
    maps = halved(batch)
    assert halved.backbone_3d(halved.voxelize(batch)).dtype == policy.removeprefix("mixed_")
    assert halved.decode(maps)["boxes"].dtype == tf.float32
    assert_same(maps, model(batch), 5e-2 if "bfloat" in policy else 1e-2)
    assert sc.models.CenterPoint.from_config(halved.get_config()).dtype_policy.name == policy

    def step(each):
        """With fixed statistics, since those of so few rows would magnify the rounding."""
        for layer in each._flatten_layers():
            if hasattr(layer, "moving_mean"):
                layer.trainable = False
        optimizer = keras.optimizers.SGD(1.0)
        if each.compute_dtype == "float16":  # the default scale would skip the first steps
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=64.0)
        each.compile(optimizer, run_eagerly=True)
        before = weights_by_part(each)
        each.train_on_batch(batch)
        return map(np.subtract, weights_by_part(each), before)

    share = 0.4 if "bfloat" in policy else 0.1  # rounding switches some ReLUs
    for ours, wanted in zip(step(halved), step(model), strict=True):
        assert np.linalg.norm(ours - wanted) < share * np.linalg.norm(wanted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(stays in float|quantize)")
def test_int8(rng, tmp_path):
    model, batch = randomized(detector(width=1 / 4, heads=None), rng), scenes(rng)
    maps, before = model(batch), model.detect(batch, 0.0, None)
    model.quantize("int8")
    assert model.backbone_2d.blocks[9].conv.kernel.dtype == "int8"
    assert_same(model(batch), maps, 5e-2)
    after = model.detect(batch, 0.0, None)
    assert not np.array_equal(after["scores"], before["scores"])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_same(loaded.decode(loaded(batch), 0.0, None), after)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": "car"}, "classes: expected a list"),
        ({"heads": [["car"], ["bike"]]}, "heads: expected lists that name each"),
        ({"heads": [["car", "person"], ["bike", "car"]]}, "heads: expected lists"),
        ({"heads": CLASSES}, "heads: expected lists"),
        ({"point_range": (0, 0, 4, 4)}, "point_range: expected a rising"),
        ({"voxel_size": 0.2}, "voxel_size: the backbone needs 24 voxels"),
        ({"max_points": 0}, "max_points: expected 1 to"),
        ({"code_weights": [1] * 10}, "code_weights: expected 8 numbers"),
        ({"max_objects": 500}, "max_objects: CenterPoint has no such argument"),
    ],
)
def test_wrong_arguments(change, message):
    arguments = {"in_channels": 1, "classes": CLASSES, "point_range": RANGE, "voxel_size": VOXEL}
    with pytest.raises(BAD_INPUT, match=message):
        sc.models.CenterPoint(**{**arguments, **change})


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("boxes", None, "expected a dict with 'boxes'"),
        ("boxes", lambda x: x[:, :7], "boxes: expected 9 columns, up to the velocity"),
        ("boxes", lambda x: np.where(np.arange(5)[:, None] == 3, np.nan, x), "not finite:.\n3"),
        ("box_labels", lambda x: x + 1, "box_labels: must count the 3 classes from 0"),
        ("box_labels", lambda x: x[1:], "box_labels: has 4 rows"),
        ("box_row_splits", None, "box_row_splits: are needed"),
        ("box_row_splits", lambda x: [0, 3, 4], "box_row_splits: must rise"),
        ("box_row_splits", lambda x: [0, 5], "box_row_splits: are too few"),
        ("features", lambda x: np.tile(x, 4), r"features: expected shape \[N, 1\]"),
        ("batch_index", lambda x: x[1:], "batch_index: has 129 rows"),
    ],
)
def test_wrong_batches(rng, model, key, change, message):
    batch = scenes(rng)
    given = batch.pop(key)
    batch |= {key: change(given)} if change else {}
    with pytest.raises(BAD_INPUT, match=message):
        model.voxelize(batch)
        model.compute_loss(batch, y_pred=random_maps(rng, model))


def test_evaluate_scores_the_detections_and_the_metric_is_saved(rng, model):
    batches, metric = [scenes(rng), scenes(rng, [40], [4])], sc.metrics.BoxAP(CLASSES, 0.05, "bev")
    copy = sc.models.CenterPoint.from_config(model.get_config())
    copy.compile("sgd", metrics=[metric], run_eagerly=True)
    copy.compile_from_config(copy.get_compile_config())
    copy.set_weights(model.get_weights())
    copy.test_on_batch(batches[1])  # which the next call must forget
    logs, losses = copy.evaluate(batches, verbose=0, return_dict=True), []
    for batch in batches:
        metric.update_state(batch, model.detect(batch))
        losses.append(model.compute_loss(batch, y_pred=model(batch)))
    assert logs["box_ap"] > 0
    assert_same(logs, {"loss": np.average(losses, weights=[2, 1]), **metric.result()})
    with pytest.raises(ValueError, match="loss: CenterPoint has its own"):
        copy.compile("sgd", "mse")
