"""`model.quantize("int8")`: the integer sums, and quantized models as users handle them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from exported import check_exports, shaken, with_edge_cases
from helpers import TOLERANCE, as_float64, assert_close, random_tensor, too_large_to_emulate
from numpy.testing import assert_array_equal
from tensorflow.python.eager import context

import tf_sparseconv as sc

L = sc.layers
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Keras lists the layers it skips


def quantized_conv(x, *arguments, kind=L.Conv3D, **options):
    layer = kind(*arguments, bias_initializer="random_normal", **options)
    layer(x)
    layer.quantize("int8")
    return layer


def by_integers(x, layer, pairs):
    """The manual's rule in NumPy, with exact sums."""
    rows = np.float32(x.features)
    top = np.abs(rows).max(axis=1, keepdims=True)
    count = np.where(rows.min(axis=1, keepdims=True) < 0, 127, 255).astype("f4")
    levels = np.rint(rows * (count / np.where(top > 0, top, 1))).astype(np.int64)
    index, element, splits = map(np.array, pairs)
    sums = np.einsum("pi,pio->po", levels[index], layer.kernel.numpy()[element].astype(np.int64))
    y = np.zeros((len(splits) - 1, layer.filters))
    np.add.at(y, np.repeat(np.arange(len(y)), np.diff(splits)), sums * (top / count)[index])
    return y * layer.kernel_scale.numpy() + layer.bias.numpy()


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("widths", [(16, 16), (17, 35), (50, 96), (131, 70)])
def test_integer_sums(rng, on_cpu, widths, dtype):
    """Rows of very different scales, with and without negative values, meet in each output."""
    keras.config.set_dtype_policy(dtype)
    stored = dtype.removeprefix("mixed_")
    x = random_tensor(rng, widths[0], count=150, side=6, tensor_stride=2)
    rows = x.numpy() * 10 ** rng.uniform(-2, 1, (len(x.features), 1))
    rows[::2], rows[5] = np.maximum(rows[::2], 0), 0
    x = x.with_features(tf.cast(rows, stored))
    for kind in (L.Conv3D, L.Conv3DTranspose):
        layer = quantized_conv(x, widths[1], 2, kind=kind)
        found = x.manager.kernel_map(sc.offsets.cube(2, 3), 2, 2, kind is L.Conv3DTranspose)
        pairs = found.neighbors_index, found.neighbors_kernel_index, found.neighbors_row_splits
        tolerance = 1e-6 if stored == "float32" else TOLERANCE[stored]
        assert_close(layer(x), by_integers(x, layer, pairs), tolerance)


@pytest.mark.parametrize("sign", [1, -1])
def test_integer_sums_of_the_largest_levels_do_not_saturate(on_cpu, sign):
    x = sc.SparseTensor(np.float32([[255] * 300, [-127] * 300]), [[0, 0, 0, 0], [1, 0, 0, 0]])
    layer = L.Conv3D(16, 1, kernel_initializer=keras.initializers.Constant(sign * 127))
    layer(x)
    layer.quantize("int8")
    assert_array_equal(layer(x), np.broadcast_to([[255], [-127]], (2, 16)) * sign * 127 * 300)


def test_it_is_close_to_float_with_every_option(rng):
    x = random_tensor(rng, 24, "float32")
    importance = rng.normal(size=len(x.features))
    for options in ({"strides": 2, "activation": "relu"}, {"normalize": True, "expand": True}):
        layer = L.Conv3D(20, 3, **options)
        expected = layer(x, importance=importance)
        layer.quantize("int8")
        assert layer.kernel.dtype == "int8" and layer.quantization_mode == "int8"
        assert_close(layer(x, importance=importance), expected, 0.02)


def test_a_cloud_does_not_depend_on_its_batch(rng, on_cpu):
    x = random_tensor(rng, 32, "float32", count=700, side=9)
    layer, is_first = quantized_conv(x, 32, 3), x.coordinates[:, 0] == 0
    loud = x.with_features(tf.where(is_first[:, None], x.features, 1e6 * x.features))
    assert_array_equal(layer(loud).features[is_first], layer(sc.nn.prune(x, is_first)))


def test_nan_shows_only_where_it_is_read(rng):
    x = random_tensor(rng, 16, "float32")
    rows = x.numpy().copy()
    rows[3, 2], rows[4, 9] = np.nan, np.inf
    y = as_float64(quantized_conv(x, 16, 1)(x.with_features(rows)))
    assert_array_equal(np.flatnonzero(~np.isfinite(y).all(axis=1)), [3, 4])


def functional(kind=sc.Model):
    inputs = sc.Input(4)
    x = L.Conv3D(16, 3, activation="relu", name="stem")(L.ToSparse()(inputs))
    x = sc.models.ResidualBlock(24)(x)
    x = L.Conv3D(24, 2, groups=2, name="grouped")(
        L.Conv3DTranspose(16, 2, 2)(L.Conv3D(16, 2, 2)(x))
    )
    return kind(inputs, L.ToFeatures()(keras.layers.Dense(3)(x)))


@keras.saving.register_keras_serializable("tests")
class Handwritten(sc.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convs = [L.Conv3D(16, 2), L.Conv3D(16, 2, use_bias=False)]

    def call(self, batch):
        x = sc.SparseTensor(batch["features"], batch["coordinates"])
        return self.convs[1](tf.nn.relu(self.convs[0](x))).features


MODELS = {
    "functional": functional,
    "keras": lambda: functional(keras.Model),
    "subclassed": Handwritten,
    "minkunet": lambda: sc.models.MinkUNet(4, 3, "14", width=1 / 8),
}


def int8_shapes(model):
    return [weight.shape for weight in model.weights if weight.dtype == "int8"]


@pytest.mark.parametrize(
    "name", [*list(MODELS)[:-1], pytest.param("minkunet", marks=pytest.mark.slow)]
)
def test_a_model_quantizes_saves_and_refuses_training(rng, tmp_path, name):
    batch, model = zoo.voxel_batch(rng), MODELS[name]()
    in_float = model.predict_on_batch(batch)
    model.save(tmp_path / "float.keras")
    model.quantize("int8")
    expected = model.predict_on_batch(batch)
    assert int8_shapes(model) and not np.array_equal(expected, in_float)
    assert_close(expected, in_float, 0.05)

    model.save(tmp_path / "int8.keras")
    model.save_weights(tmp_path / "int8.weights.h5")
    loaded, filled = (keras.saving.load_model(tmp_path / f"{x}.keras") for x in ("int8", "float"))
    others = [loaded]
    if name in ("subclassed", "minkunet"):  # a stock Dense must be quantized before it can load
        filled.load_weights(tmp_path / "int8.weights.h5")
        others.append(filled)
    for other in others:
        assert int8_shapes(other) == int8_shapes(model)
        assert_array_equal(other.predict_on_batch(batch), expected)
    if name != "minkunet":
        model.export(tmp_path / "served", verbose=False)
        served = tf.saved_model.load(tmp_path / "served")
        assert_close(served.serve(batch), expected, 1e-5)

    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="cannot be trained"):
        model.train_on_batch(batch, expected)


def test_narrow_and_grouped_layers_stay_in_float_and_there_is_no_gradient(rng):
    model, batch = functional(), tf.nest.map_structure(tf.constant, zoo.voxel_batch(rng))
    model.quantize("int8")
    assert [model.get_layer(x).kernel.dtype for x in ("stem", "grouped")] == ["float32"] * 2
    with tf.GradientTape() as tape:
        y = model(batch)
    with pytest.raises(ValueError, match="cannot be trained"):
        tape.gradient(y, model.trainable_weights)


def test_keras_refuses_float16_and_the_layer_stays_as_it_was(rng):
    x, layer = random_tensor(rng, 16, "float16"), L.Conv3D(16, 2, dtype="mixed_float16")
    expected = layer(x)
    with pytest.raises(ValueError, match="float16"):
        layer.quantize("int8")
    assert_array_equal(layer(x), expected)


def test_another_rounding_of_the_features_is_refused():
    config, by_maximum = keras.quantizers.Int8QuantizationConfig, keras.quantizers.AbsMaxQuantizer
    model = functional()
    for quantizer in (None, by_maximum(axis=0), by_maximum(value_range=(-7, 7))):
        with pytest.raises(ValueError, match="Leave out activation_quantizer"):
            model.quantize(config=config(activation_quantizer=quantizer))
    assert not int8_shapes(model)
    model.quantize(config=config(activation_quantizer=None), filters="dense")
    assert int8_shapes(model) == [(24, 3)]
    model.quantize(config=config(activation_quantizer=by_maximum(axis=-1)))
    assert len(int8_shapes(model)) > 1


def test_fused_steps_stay_fused(rng):
    x, block = random_tensor(rng, 16, "float32"), sc.models.ResidualBlock(16)
    block(x)
    for each in block.branch:
        each.conv.quantize("int8")
    with context.collect_graphs(optimized=True):
        y = tf.function(lambda x: block(x).features)(x)
        (graph,) = context.export_run_metadata().function_graphs
    ops = [node.op for part in graph.partition_graphs for node in part.node]
    assert ops.count("_TfscQuantizedConvChain") == 2 and not {"Relu", "TfscAdd"} & set(ops)
    assert_array_equal(y, block(x))


@too_large_to_emulate
def test_it_exports(rng, tmp_path):
    """A last bit can move a feature to the next level, so the tolerance is one level's worth."""
    batch = zoo.voxel_batch(rng)
    model = shaken(functional(), rng, batch)
    model.quantize("int8")
    check_exports(model, with_edge_cases(batch)[:2], tmp_path, 1 / 255)


@pytest.mark.slow
def test_the_command(tmp_path):
    import scans

    source, aerial = scans.write_scan(tmp_path / "a.las", 0, side=15), sc.scans.load("aerial")
    assert scans.run("predict", "aerial", source, tmp_path / "b.las", "--int8") == 0
    quantized = aerial.quantized()
    found, in_float = quantized.predict(source), aerial.predict(source)
    assert_array_equal(scans.classes_in(tmp_path / "b.las"), found.codes)
    assert 0 < np.abs(found.confidence - in_float.confidence).mean() < 0.01
    with pytest.raises(ValueError, match="start_from: is quantized"):
        sc.scans.train(source, start_from=quantized)
