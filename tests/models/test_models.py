"""The networks, their blocks, and recomputing. test_convert.py has MinkUNet's own oracle."""

import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close, random_tensor, random_voxels

import tf_sparseconv as sc

M = sc.models
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
GRID = (18, 12, 40)


def grid_batch(rng, count=150):
    cells = np.unique(rng.integers(0, (2, *GRID), (count, 4)), axis=0).astype(np.int32)
    return {"features": rng.normal(size=(len(cells), 4)).astype(np.float32), "coordinates": cells}


def spread_batch(rng, count=150):
    cells = random_voxels(rng, count, side=12, items=3)
    return {"features": rng.normal(size=(len(cells), 4)).astype(np.float32), "coordinates": cells}


NETWORKS = {
    "MinkUNet": (lambda: M.MinkUNet(4, 3, "14A", width=1 / 8, recompute=True), spread_batch),
    "ResNet": (lambda: M.ResNet(4, 3, "14", width=1 / 16), spread_batch),
    "SPVCNN": (lambda: M.SPVCNN(4, 3, 0.05, width=1 / 8, dropout=0.1), zoo.point_batch),
    "SECOND": (lambda: M.SECOND(4, GRID, width=1 / 4), grid_batch),
}


def trainable_count(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_saves_and_exports(rng, name, tmp_path):
    make, make_batch = NETWORKS[name]
    model, batch = make(), make_batch(rng)
    before = model.get_weights()
    model.compile("sgd", LOSS, run_eagerly=True)  # tracing so many layers takes seconds
    model.fit(batch, rng.integers(0, 3, model(batch).shape[:-1]), verbose=0)
    for old, new in zip(before, model.weights, strict=True):
        # A normalisation cancels the bias before it.
        assert new.path.endswith("dense/bias") or np.any(old != new.numpy()), new.path

    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    loaded = keras.models.load_model(tmp_path / "model.keras", compile=False)
    served, other = tf.saved_model.load(tmp_path / "served"), make_batch(rng, count=99)
    expected = model(other)
    assert loaded.get_config() == model.get_config()
    assert_close(loaded(other), expected, 0)
    assert_close(served.serve(other), expected, 2e-5)


def test_a_network_made_frozen_stays_frozen_inside_another():
    inputs, backbone = sc.Input(4), M.ResNet(4, 8, "14", width=1 / 32, trainable=False)
    assert len(keras.Model(inputs, keras.layers.Dense(2)(backbone(inputs))).trainable_weights) == 2


@pytest.mark.parametrize("name", NETWORKS)
def test_what_is_frozen_is_saved(name):
    model = NETWORKS[name][0]()
    for layer in model.layers[: len(model.layers) // 2]:
        layer.trainable = False
    blocks = [each for each in model.layers if isinstance(each, M.ConvBlock)]
    blocks[-1].norm.trainable = False
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model))
    assert [each.trainable for each in copy.weights] == [each.trainable for each in model.weights]


@pytest.mark.parametrize(
    ("make", "millions"),
    [
        (lambda: M.MinkUNet(3, 20, "34C"), 37.9),
        (lambda: M.SPVCNN(4, 19, 0.05), 21.8),
    ],
)
def test_published_sizes(make, millions):
    with keras.StatelessScope(initialize_variables=False):  # no memory for the weights
        assert round(trainable_count(make()) / 1e6, 1) == millions


def test_second_is_the_dense_network_masked_to_the_voxels(rng):
    model, batch = M.SECOND(4, GRID, width=1 / 4), grid_batch(rng)
    x = sc.SparseTensor(batch["features"], batch["coordinates"])
    shape = np.add(GRID, (0, 0, 1))
    dense, mask = x.to_dense(shape), x.with_features(x.features[:, :1] * 0 + 1).to_dense(shape)
    same = (3, 3, 3), (1, 1, 1), (1, 1, 1)
    half, low = ((3, 3, 3), (2, 2, 2), (1, 1, 1)), ((3, 3, 3), (2, 2, 2), (1, 1, 0))
    plan = [same] * 2 + [half, same, same] * 2 + [low, same, same, ((1, 1, 3), (1, 1, 2), [0] * 3)]
    blocks = [layer for layer in model.layers if isinstance(layer, M.ConvBlock)]
    for block, window in zip(blocks, plan, strict=True):
        size, strides, padding = window
        block.norm.beta.assign(rng.normal(0, 0.01, block.norm.beta.shape))

        def convolve(grid, kernel, strides=strides, padding=padding):
            padded = tf.pad(grid, [(0, 0), *((p, p) for p in padding), (0, 0)])
            return tf.nn.conv3d(padded, kernel, (1, *strides, 1), "VALID")

        if window is not same:
            mask = tf.sign(convolve(mask, tf.ones((*size, 1, 1))))
        kernel = tf.reshape(block.conv.kernel, (*size, *block.conv.kernel.shape[1:]))
        dense = tf.nn.relu(convolve(dense, kernel) / 1.001**0.5 + block.norm.beta) * mask
    assert dense.shape == (2, 3, 2, 2, 32)
    assert_close(model(batch), np.swapaxes(dense, 3, 4).reshape(2, 3, 2, 64), 2e-5)
    for shift in ([0, 0, 0, -1], [0, GRID[0], 0, 0]):
        with pytest.raises(BAD_INPUT, match="must lie within grid_shape"):
            model({**batch, "coordinates": batch["coordinates"] + np.int32(shift)})


def test_a_classifier_logs_the_mean_over_clouds(rng):
    model = M.ResNet(4, 3, "14", rank=2, width=1 / 16, row_lengths=True)
    model.get_layer("head").bias.assign([3, 0, -3])
    model.compile(loss=LOSS, run_eagerly=True)
    batches = []
    for sizes, labels in (([2, 0], [0, 0]), ([90], [2])):
        clouds = [np.column_stack([np.arange(size)] * 2) for size in sizes]
        batch = sc.data.collate(clouds, [np.ones((n, 4), "f") for n in sizes], row_lengths=True)
        batches.append((batch, np.array(labels)))
    expected = LOSS(np.array([0, 0, 2]), np.concatenate([model(batch) for batch, _ in batches]))
    assert_close(model.evaluate((each for each in batches), verbose=0), expected, 1e-6)


def with_an_empty_last_cloud(rng):
    cells = np.unique(rng.integers(0, 9, (20, 3)), axis=0)
    rows = rng.normal(size=(len(cells), 4))
    return sc.data.collate([cells, cells[:0]], [rows, rows[:0]], row_lengths=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: M.MinkUNet(4, None, "14", width=1 / 16),
        lambda: M.MinkUNet(4, None, "14", width=1 / 16, row_lengths=True),
        lambda: M.ResNet(4, None, "14", width=1 / 16),
        lambda: M.PointTransformerV3(4, **zoo.SMALL_TRANSFORMER),
        lambda: M.SECOND(4, GRID, width=1 / 8),
    ],
)
def test_a_backbone_keeps_an_empty_last_cloud(rng, make):
    inputs, backbone = sc.Input(4, row_lengths=True), make()
    x, batch = backbone(inputs), with_an_empty_last_cloud(rng)
    pool = sc.layers.GlobalMaxPooling() if x.ndim == 2 else keras.layers.GlobalMaxPooling2D()
    alone = pool(backbone({**batch, "row_lengths": batch["row_lengths"][:1]}))
    assert np.any(alone)
    for pooled in (sc.Model(inputs, pool(x))(batch), pool(backbone(batch))):
        assert_close(pooled, np.pad(alone, [(0, 1), (0, 0)]), 1e-6)


def test_a_model_without_an_input_for_row_lengths_refuses_an_empty_last_cloud(rng):
    inputs, batch = sc.Input(4), with_an_empty_last_cloud(rng)
    model = sc.Model(inputs, sc.layers.GlobalMaxPooling()(sc.layers.ToSparse()(inputs)))
    whole = {**batch, "row_lengths": batch["row_lengths"][:1]}
    assert_close(model(whole), batch["features"].max(axis=0, keepdims=True), 1e-6)
    with pytest.raises(BAD_INPUT, match="row_lengths=True to sc.Input"):
        model.predict(batch, verbose=0)


def test_blocks_in_a_users_model_reload(rng, tmp_path):
    inputs = sc.Input(4, rank=2)
    x = sc.layers.ToSparse()(inputs)
    y = M.ConvBlock(3, 3, 2, 1, rank=2, expand=True, activation="tanh", epsilon=0.1)(x)
    y = M.BottleneckBlock(2, rank=2, momentum=0.5, recompute=True)(y)
    y = M.Recompute(keras.Sequential([M.ResidualBlock(8, rank=2, trainable=False)]))(y)
    y = M.ConvBlock(4, 2, 2, rank=2, transposed=True)([y, x], residual=x)
    model, batch = keras.Model(inputs, y), zoo.voxel_batch(rng, rank=2)
    model(batch, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == 3 * (1 + 4 + 1)
    for training in (False, True, False):
        assert_close(loaded(batch, training=training), model(batch, training=training), 0)


def test_a_residual_is_added_voxel_by_voxel(rng):
    x, block = random_tensor(rng), M.ConvBlock(3, dtype="float64")
    shuffled = sc.SparseTensor(x.features[::-1], x.coordinates[::-1])
    y = block(x, residual=shuffled)
    normalized = block.conv(x).features / np.sqrt(1 + np.float64(np.float32(1e-5)))
    assert_close(y, np.maximum(normalized + x.features, 0))
    with pytest.raises(ValueError, match="residual: expected shape"):
        block(x, residual=x[:, :1])


class Awkward(keras.layers.Layer):
    """State, randomness, a loss, new voxels, nesting, and several inputs and outputs."""

    def __init__(self):
        super().__init__()
        self.block = M.ResidualBlock(4, recompute=True)
        self.dropout = keras.layers.Dropout(0.5, seed=1)
        self.dense = keras.layers.Dense(4, activity_regularizer="l2", dtype=self.variable_dtype)
        self.grow = sc.layers.Conv3D(2, 2, expand=True)

    def call(self, inputs):
        x, scale = inputs
        y = self.dropout(self.block(x * scale))
        return {"grown": self.grow(y), "rows": self.dense(sc.features(y)), "unused": x * 2}


@pytest.mark.parametrize(
    ("policy", "traced"), [("float64", False), ("float64", True), ("mixed_bfloat16", False)]
)
def test_recomputing_changes_no_result(rng, policy, traced):
    keras.config.set_dtype_policy(policy)
    dtype = keras.config.dtype_policy().compute_dtype
    x, scale, results = random_tensor(rng, dtype=dtype), tf.ones(3, dtype), []
    for recompute in (False, True):
        keras.utils.set_random_seed(0)
        inner = Awkward()
        inner.block.recompute = recompute
        inner([x, scale])
        layer = M.Recompute(inner) if recompute else inner

        def step(x, layer=layer):
            sources = [x.features, scale, *(each.value for each in layer.trainable_weights)]
            with tf.GradientTape() as outer:
                outer.watch(sources)
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    y = layer([x, scale], training=True)
                    parts = [y["grown"].features, y["rows"], *layer.losses]
                    total = sum(tf.reduce_sum(tf.sin(tf.cast(p, tf.float64))) for p in parts)
                first = tape.gradient(total, sources)
            second = outer.gradient(first[0], sources[:3]) if policy == "float64" else []
            return [y["grown"].coordinates, *parts, *first, *second]

        results.append([*(tf.function(step) if traced else step)(x), *inner.variables])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-10 if policy == "float64" else 0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("call", ["residual", "positional", "mixed"])
def test_recomputing_passes_on_every_argument(rng, call, traced):
    x, places = random_tensor(rng), tf.constant(rng.random((9, 3)))
    if call == "residual":
        inner, other = M.ConvBlock(3, dtype="float64"), tf.sin(x.features)
    else:
        inner, other = sc.layers.ContinuousConv(2, 2, dtype="float64"), places[:, 0]
    apply = {
        "residual": lambda layer, **k: layer(x, residual=x.with_features(other), **k),
        "positional": lambda layer, **k: layer(places, places, places, 2.0, other, **k),
        "mixed": lambda layer, **k: layer(
            places, places, out_positions=places, extents=2.0, inp_importance=other, **k
        ),
    }[call]
    assert_close(apply(M.Recompute(inner)), apply(inner), 0)

    def step(layer):
        with tf.GradientTape() as tape:
            tape.watch(other)
            y = tf.sin(sc.features(apply(layer, training=True)))
        return y, *tape.gradient(y, [other, *inner.trainable_weights])

    run = tf.function(step) if traced else step
    for actual, expected in zip(run(M.Recompute(inner)), step(inner), strict=True):
        assert_close(actual, expected)


def test_a_model_that_recomputes_with_further_arguments_reloads(rng, tmp_path):
    inputs = sc.PointInput(4)
    points = M.Recompute(sc.layers.ContinuousConv(3, 2))(
        sc.layers.ToPoints(0.25)(inputs), extents=1.0
    )
    x = sc.layers.Voxelize()(points)
    model = sc.Model(inputs, M.Recompute(M.ConvBlock(3))(x, residual=x))
    model.save(tmp_path / "model.keras")
    loaded, batch = keras.models.load_model(tmp_path / "model.keras"), zoo.point_batch(rng)
    assert_close(loaded(batch, training=True), model(batch, training=True), 0)


@pytest.mark.parametrize("stock", [tf.recompute_grad, keras.remat])
@pytest.mark.parametrize("on_points", [False, True])
def test_stock_recomputing_names_the_cure(rng, stock, on_points):
    x = sc.PointTensor(rng.random((9, 2)), rng.random((9, 3)))
    x, layer = (x, sc.layers.Voxelize()) if on_points else (x.voxelize(), sc.layers.MaxPooling3D())
    with tf.GradientTape() as tape:
        tape.watch(x.features)
        y = sc.features(stock(layer)(x))
    with pytest.raises(TypeError, match="use sc.models.Recompute"):
        tape.gradient(y, x.features)


@pytest.mark.parametrize("recompute", [False, True])
def test_recomputing_frees_the_activations(recompute):
    seen = []

    def twice(rows):
        seen.append(weakref.ref(hidden := tf.sin(rows)))
        return tf.sin(hidden)

    layer, rows = keras.layers.Activation(twice), tf.ones((2, 3))
    layer(rows)
    with tf.GradientTape() as tape:
        tape.watch(rows)
        output = (M.Recompute(layer) if recompute else layer)(rows, training=True)
    assert (seen[-1]() is None) == recompute
    assert_close(tape.gradient(output, rows), np.cos(np.sin(rows)) * np.cos(rows), 1e-6)


def test_recomputing_reaches_positions_and_keeps_the_points(rng):
    class Smooth(keras.layers.Layer):
        def call(self, points):
            return points.devoxelize(points.splat(), "linear")

    points, gradients = sc.PointTensor(rng.normal(size=(9, 2)), rng.normal(size=(9, 3))), []
    for layer in (Smooth(dtype="float64"), M.Recompute(Smooth(dtype="float64"))):
        layer(points)
        with tf.GradientTape() as tape:
            tape.watch(points.positions)
            y = sc.features(layer(points, training=True) * points)
        gradients.append(tape.gradient(y, points.positions))
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: M.MinkUNet(3, 2, "18C"), "variant: .*'34C'"),
        (lambda: M.ResNet(3, 2, width=0), "width: "),
        (lambda: M.SPVCNN(3, 2, voxel_size=-1), "voxel_size: "),
        (lambda: M.SECOND(3, (40, 1600, 20)), "grid_shape: z, the last axis"),
        (lambda: M.MinkUNet(3, 2, "14", width=0.1, D=4), "D: MinkUNet has no such .* rank,"),
        (lambda: M.ResNet(3, 2, "14", width=0.1, widht=1), "widht: ResNet has no such .* width,"),
        (lambda: M.SPVCNN(3, 2, 1, width=0.1, variant="14"), "variant: SPVCNN has no such"),
        (lambda: M.SECOND(3, GRID, width=0.1, rank=2), "rank: SECOND has no such"),
        (lambda: M.PointTransformerV3(3, enc_depth=[1]), "enc_depth: .* no such .* enc_depths,"),
        (lambda: M.Recompute(tf.nn.relu), "layer: expected a Keras layer"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(BAD_INPUT, match=message):
        make()
