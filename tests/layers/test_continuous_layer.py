"""`ContinuousConv`: as Open3D's layer, on point tensors, in models, and with loaded weights."""

import runpy
import sys

import keras
import numpy as np
import pytest
import recorded
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, DATA, ROOT, assert_close, check_gradients, needs_data

import tf_sparseconv as sc

ContinuousConv = sc.layers.ContinuousConv
RECORDED = sorted(path.stem for path in recorded.FOLDER.glob("open3d_continuous/layer_*.npz"))


@keras.saving.register_keras_serializable("tests")
def cubed(distances):
    return tf.clip_by_value((1 - distances) ** 3, 0, 1)


@pytest.mark.parametrize("window", ["poly6", cubed])
@pytest.mark.parametrize("name", RECORDED)
def test_recorded(name, window):
    def run(case):
        settings = {k: v for k, v in case.params.items() if k not in ("peer", "op", "dtype")}
        settings["window_function"] = settings["window_function"] and window
        layer = ContinuousConv(**settings, offset=case["offset"])
        layer.build(case["inp_features"].shape)
        keys = "inp_features", "inp_positions", "out_positions", "extents", "inp_importance"
        weights = [case[weight.name] for weight in layer.weights]
        return layer.stateless_call(weights, [], *(case[key] for key in keys))[0]

    recorded.check(recorded.Case(f"open3d_continuous/{name}"), run)


def random_points(rng, count, items):
    arrays = rng.normal(size=(count, 3)), 6_277_500 + rng.random((count, 3))
    return sc.PointTensor(*arrays, batch_index=rng.integers(0, items, count))


@pytest.mark.parametrize("varies", [False, True])
def test_a_batch_in_any_form_gives_what_each_cloud_gives_alone(rng, varies):
    layer = ContinuousConv(4, [2, 3, 4], "tanh", window_function="poly6", dtype="float64")
    source, target = random_points(rng, 90, 2), random_points(rng, 50, 3)
    extents, importance = rng.uniform(0.5, 1, 50) if varies else 0.8, rng.random(90)
    expected, rows = np.zeros((50, 4)), []
    for item in range(3):
        i, o = (np.flatnonzero(each.batch_index == item) for each in (source, target))
        arrays = source.numpy()[i], source.positions.numpy()[i], target.positions.numpy()[o]
        expected[o] = layer(*arrays, extents[o] if varies else extents, importance[i])
        rows.append((i, o, *arrays))

    options = {"extents": extents, "inp_importance": importance}
    for y in (
        layer([source, target], **options),
        layer(source, target, **options),
        layer(source, out_positions=target, **options),
    ):
        assert y.positions is target.positions
        assert_close(y.features, expected)
    columns = zip(*rows, strict=True)
    i, o, *arrays = (tf.ragged.stack([tf.constant(x) for x in each]) for each in columns)
    extents = extents[o.values] if varies else extents
    y = layer(*arrays, extents, importance[i.values])
    np.testing.assert_array_equal(y.row_splits, o.row_splits)
    assert_close(y.values, expected[o.values])


def test_a_users_lists_replace_the_search(rng):
    layer, (x, positions) = ContinuousConv(2, 3), rng.random((2, 30, 3), np.float32)
    index, splits, _ = sc.ops.knn_search(positions, positions, 5)
    y = layer(
        x, positions, positions, 1, user_neighbors_index=index, user_neighbors_row_splits=splits
    )
    arguments = layer.kernel, positions, 1, None, positions, x, None, index, None, splits
    assert_close(y, sc.ops.continuous_conv(*arguments, normalize=True))


@pytest.mark.parametrize("shape", [(), (25,)])
def test_positions_and_extents_have_gradients_through_the_window(rng, shape):
    layer = ContinuousConv(2, 3, window_function="poly6", normalize=False, dtype="float64")

    def run(x, positions, extents):
        points = sc.PointTensor(x, positions, batch_index=np.arange(25) % 2)
        return layer(points, extents=extents) * 20

    check_gradients(run, [*rng.random((2, 25, 3)), rng.uniform(1, 1.5, shape)], rng, order=1)


@keras.saving.register_keras_serializable("tests")
class Particles(sc.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first = ContinuousConv(5, 3, "relu", window_function=cubed)
        self.second = ContinuousConv(2, 2, use_dense_layer_for_center=True)

    def call(self, batch):
        places = batch["positions"], batch["positions"], 0.9
        return self.second(self.first(batch["features"], *places), *places)


def functional():
    inputs = sc.PointInput(4)
    points = sc.layers.ToPoints()(inputs)
    y = ContinuousConv(5, 3, "relu", window_function=cubed)(points, extents=0.9)
    y = ContinuousConv(2, 2, use_dense_layer_for_center=True)([y, points], extents=0.9)
    return sc.Model(inputs, sc.layers.ToFeatures()(y))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize("make", [functional, Particles])
def test_it_trains_saves_and_exports(rng, tmp_path, make, policy):
    keras.config.set_dtype_policy(policy)
    model, batch = make(), zoo.point_batch(rng, count=70)
    model.compile(keras.optimizers.Adam(0.03), "mse")
    losses = model.fit(batch, batch["features"][:, :2], epochs=25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    expected = model.predict(batch, verbose=0)
    model.save(tmp_path / "m.keras")
    assert_close(keras.saving.load_model(tmp_path / "m.keras").predict(batch, verbose=0), expected)
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_close(served.serve(batch), expected)


def test_a_plain_keras_model_may_not_cut_or_round_the_cloud(rng):
    inputs = {key: keras.Input((n,), name=key) for key, n in (("features", 4), ("positions", 3))}
    places = inputs["positions"], inputs["positions"], 0.9
    model = keras.Model(inputs, ContinuousConv(2, 2)(inputs["features"], *places))
    batch = {key: zoo.point_batch(rng, count=70)[key] for key in inputs}
    with pytest.raises(ValueError, match="cut clouds apart"):
        model.predict(batch, verbose=0)
    with pytest.raises(BAD_INPUT, match="too coarse"):
        model.predict(batch, batch_size=70, verbose=0)


def test_bad_calls():
    x, layer = tf.ones([4, 3]), ContinuousConv(2, 2, use_dense_layer_for_center=True)
    for arguments, message in [
        ((x, x, x), "extents: is needed"),
        ((x, x, x, -1.0), "extents: must be positive"),
        ((x, x, x, tf.ones([3])), "extents: has 3 rows, but there are 4 outputs"),
        ((x, x, x, tf.ones([4, 3])), "extents: expected one number"),
        ((x, x, None, 1.0), "expected a PointTensor"),
        ((x, x[:2], x, 1.0), "inp_features: has 4 rows"),
        ((x, x, x[:2], 1.0), "outputs that its dense layer adds to"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            layer(*arguments)
    with pytest.raises(ValueError, match="window_function: expected one of"):
        ContinuousConv(2, 2, window_function="gauss")


def test_open3ds_weights_load(rng):
    layer = ContinuousConv(2, [1, 2, 3], use_dense_layer_for_center=True)
    layer.build((None, 4))
    shapes = {"kernel": (1, 2, 3, 4, 2), "bias": (2,), "dense.weight": (2, 4), "offset": (3,)}
    state = {key: rng.normal(size=shape).astype("f4") for key, shape in shapes.items()}
    with pytest.raises(ValueError, match="different: offset: give the layer"):
        sc.convert.load(layer, state, source="open3d")
    sc.convert.load(layer, state | {"offset": np.zeros(3)}, source="open3d")
    assert_close(layer.kernel, state["kernel"], 0)
    assert_close(layer.dense_kernel, state["dense.weight"].T, 0)


@needs_data
def test_the_published_fluid_simulator(tmp_path, monkeypatch, capsys):
    arguments = [str(DATA / "fluid"), "--steps=3", f"--plot={tmp_path / 'plot.png'}"]
    monkeypatch.setattr(sys, "argv", ["", *arguments])
    runpy.run_path(str(ROOT / "examples/fluid.py"))
    assert float(capsys.readouterr().out.split()[-2]) < 1e-5
    assert (tmp_path / "plot.png").exists()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("distance", [0.999, 0.9999999, 1])
def test_gradients_are_finite_for_a_lone_neighbour_at_the_rim(distance, traced):
    layer = ContinuousConv(2, 3, window_function="poly6")
    given = tf.ones([1, 2]), tf.constant([[distance, 0.0, 0]]), tf.zeros([1, 3]), tf.constant(2.0)
    layer(*given)

    def gradients(*given):
        with tf.GradientTape() as tape:
            tape.watch(given)
            y = layer(*given)
        return tape.gradient(y, [*given, layer.kernel])

    found = (tf.function(gradients) if traced else gradients)(*given)
    assert all(np.isfinite(each).all() for each in found)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("continuous", [False, True])
def test_normalising_by_tiny_importances_has_the_right_gradient(continuous, traced):
    """The output is the weighted mean of 1 and 5, which is 4."""
    x, places, tiny = tf.constant([[1.0], [5]]), tf.zeros([2, 3]), 1e-25

    def gradient(weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            if continuous:
                geometry = tf.ones([1] * 5), places[:1], 1.0, None, places
                y = sc.ops.continuous_conv(
                    *geometry, x, None, [0, 1], weights, [0, 2], normalize=True
                )
            else:
                lists = [0, 1], [0, 0], weights, [0, 2]
                y = sc.ops.sparse_conv(tf.ones([1] * 3), x, None, *lists, normalize=True)
        return tape.gradient(y, weights)

    found = (tf.function(gradient) if traced else gradient)(tf.constant([tiny, 3 * tiny]))
    assert_close(found * tiny, [(1 - 4) / 4, (5 - 4) / 4], 1e-5)
