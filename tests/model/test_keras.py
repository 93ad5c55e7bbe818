"""Training in Keras, its stock layers, and the ways in which it could go silently wrong."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close, random_tensor, run_python

import tf_sparseconv as sc

K = keras.layers
LOSS = keras.losses.SparseCategoricalCrossentropy()


def segmenter(**options):
    inputs = sc.Input(4, **options)
    x = sc.layers.Conv3D(8, 3)(sc.layers.ToSparse()(inputs))
    x = sc.layers.BatchNormalization("relu")(x)
    model = keras.Model(inputs, K.Dense(2, "softmax")(x))
    model.compile(keras.optimizers.Adam(0.05), LOSS, metrics=["accuracy"])
    return model


def labelled(rng, count=60):
    batch = zoo.voxel_batch(rng, count=count)
    return batch, (batch["features"][:, 0] > 0).astype(np.int32)


def dataset_of(batches):
    signature = tf.nest.map_structure(
        lambda a: tf.TensorSpec([None, *a.shape[1:]], a.dtype), batches[0]
    )
    return tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_fit_learns_without_tracing_each_size(rng, policy):
    keras.config.set_dtype_policy(policy)
    model, traces = segmenter(), []
    step = model.train_step
    model.train_step = lambda data: (traces.append(1), step(data))[1]
    batches = [labelled(rng, count) for count in range(30, 130, 2)]
    history = model.fit(dataset_of(batches), epochs=2, shuffle=False, verbose=0).history
    assert history["accuracy"][-1] > 0.9
    assert len(traces) <= 3  # Keras relaxes the shapes once it has seen two


def test_logged_loss_is_the_mean_over_all_voxels(rng):
    model, batches = segmenter(), [labelled(rng, 10), labelled(rng, 100)]
    predicted = model.predict(dataset_of(batches), verbose=0)
    expected = LOSS(np.concatenate([labels for _, labels in batches]), predicted)
    assert_close(model.evaluate(dataset_of(batches), verbose=0)[0], expected, 1e-5)


def test_with_a_label_for_each_cloud_the_loss_as_a_metric_is_exact(rng):
    inputs = sc.Input(4)
    pooled = sc.layers.GlobalSumPooling()(sc.layers.ToSparse()(inputs))
    model = keras.Model(inputs, K.Dense(2, "softmax")(pooled))
    model.compile(loss=LOSS, metrics=[keras.metrics.SparseCategoricalCrossentropy()])
    dataset = dataset_of([(zoo.voxel_batch(rng, count=n), np.array([0, 1])) for n in (10, 100)])
    expected = LOSS(np.array([0, 1, 0, 1]), model.predict(dataset, verbose=0))
    assert_close(model.evaluate(dataset, verbose=0)[1], expected, 1e-4)


STOCK = [
    lambda: K.Dense(5, "gelu"),
    lambda: K.Activation("swish"),
    lambda: K.Activation("sigmoid"),
    lambda: K.ReLU(6.0, negative_slope=0.1),
    lambda: K.Rescaling(2.0, 1.0),
    lambda: K.Dropout(0.5, seed=0),
    lambda: K.GaussianNoise(0.5, seed=0),
    lambda: K.GaussianDropout(0.5, seed=0),
    *(K.BatchNormalization, K.LayerNormalization, K.UnitNormalization, K.Identity),
    *(K.ReLU, K.LeakyReLU, K.PReLU, K.ELU, K.Softmax),
    *(K.Add, K.Subtract, K.Multiply, K.Average, K.Maximum, K.Minimum, K.Concatenate),
]


@pytest.mark.parametrize("make", STOCK)
def test_stock_layers_work_unwrapped(rng, make):
    x, results = random_tensor(rng, dtype="float32"), []
    merges = make in STOCK[-7:]
    for value in (x, x.features):
        keras.utils.set_random_seed(0)
        results.append(make()([value, value * value] if merges else value, training=True))
    assert results[0].manager is x.manager
    assert_close(*results, 1e-6)


def test_a_layer_that_drops_the_coordinates_gets_the_cure(rng):
    x, flatten = random_tensor(rng), K.Lambda(lambda rows: tf.tile(rows, [1, 2]))
    with pytest.raises(TypeError, match="Pointwise"):
        sc.layers.Conv3D(2, 3)(flatten(x))
    assert sc.layers.Pointwise(flatten)(x).manager is x.manager


def test_arrays_are_not_cut_by_rows(rng):
    (batch, labels), model = labelled(rng), segmenter()
    calls = [
        lambda: model.fit(batch, labels, verbose=0),
        lambda: model.fit(batch, labels, batch_size=999, validation_split=0.2, verbose=0),
        lambda: model.evaluate(batch, labels, verbose=0),
        lambda: model.predict(batch, verbose=0),
    ]
    for _ in range(2):  # the second time, traces that fit any size are cached
        for call in calls:
            with pytest.raises(ValueError, match="cut clouds apart"):
                call()
        for count in (20, 30, 40):
            other = labelled(rng, count)
            (
                model.train_on_batch(*other),
                model.test_on_batch(*other),
                model.predict_on_batch(other[0]),
            )
    assert_close(model.predict(batch, batch_size=999, verbose=0), model(batch), 1e-5)


def test_row_lengths_guard_the_batch(rng):
    inputs = sc.Input(1, 1, row_lengths=True)
    model = keras.Model(inputs, sc.layers.GlobalSumPooling()(sc.layers.ToSparse()(inputs)))
    clouds = [np.array([[1], [2]]), np.zeros((0, 1), int)]
    batch = sc.data.collate(clouds, [np.ones((len(c), 1)) for c in clouds], row_lengths=True)
    assert model.predict_on_batch(batch).tolist() == [[2], [0]]
    for lengths in ([1, 1], [3, 0], []):
        with pytest.raises(BAD_INPUT, match="row_lengths: must give"):
            model({**batch, "row_lengths": np.array(lengths, np.int32)})


def test_a_strategy_does_not_split_clouds():
    code = """
        import runpy, sys, numpy as np, pytest, tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        labelled, segmenter = map(runpy.run_path(sys.argv[1]).get, ["labelled", "segmenter"])
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            model = segmenter()
        batch, labels = labelled(np.random.default_rng(0))
        rows = tf.nest.map_structure(lambda a: a[:40], (batch, labels))
        for method in (model.predict, model.evaluate, model.fit):
            # Older Keras wraps the error in another.
            with pytest.raises((ValueError, RuntimeError), match="sc.distribute.fit"):
                method(tf.data.Dataset.from_tensors(rows), verbose=0)
    """
    run_python(code, __file__)


def test_positions_are_never_narrowed(rng):
    batch = zoo.point_batch(rng)
    with pytest.raises(ValueError, match="rounds arrays of positions"):
        zoo.point_model().predict(batch, batch_size=999, verbose=0)
    careless = zoo.SubclassedOnPoints()
    careless.autocast = True
    with pytest.raises(TypeError, match="autocast = False"):
        careless(batch)
    layer = sc.layers.ToPoints.from_config(
        sc.layers.ToPoints(0.25, dtype="mixed_bfloat16").get_config()
    )
    points = layer(batch)
    assert points.dtype == tf.bfloat16
    np.testing.assert_array_equal(points.positions, batch["positions"])


def test_keras_is_not_fed_tensors_it_would_slice(rng):
    model, x = keras.Sequential([sc.layers.Conv3D(2, 3)]), random_tensor(rng, dtype="float32")
    for feed in (x, ((x,) for _ in range(3))):
        with pytest.raises(BAD_INPUT, match="collate"):
            model.predict(feed, verbose=0)
    assert_close(model.predict(tf.data.Dataset.from_tensors(x), verbose=0), model(x), 0)


def test_xla_stays_off():
    model = zoo.voxel_model()
    ours = [layer for layer in model.layers if type(layer).__module__.startswith("tf_sparseconv")]
    assert not any(layer.supports_jit for layer in ours)
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile(jit_compile=True)
    assert not model.jit_compile


def test_minkunet(rng):
    model, (batch, labels) = sc.models.MinkUNet(4, 20), labelled(rng)
    # What the same architecture has in spconv; the benchmark also compares their outputs.
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 21708244
    assert_close(model.predict(batch, verbose=0), model(batch), 2e-5)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(batch, labels, epochs=3, validation_data=(batch, labels), verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert_close(model.evaluate(batch, labels, verbose=0), history["val_loss"][-1], 1e-6)
    for wrong in (batch["coordinates"] + 0.5, batch["coordinates"].astype(np.int64) + 2**32):
        with pytest.raises(BAD_INPUT, match="coordinates: "):
            model({**batch, "coordinates": wrong})
