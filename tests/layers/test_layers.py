"""Every layer, in every rank and float type, saved, reloaded and exported."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close, random_tensor, run_python

import tf_sparseconv as sc

KINDS = [zoo.MODELS["voxels"], zoo.MODELS["points"]]


def test_the_zoo_has_every_layer():
    present = {type(each) for make, _ in zoo.MODELS.values() for each in make().layers}
    for name in sc.layers.__all__:
        layer = getattr(sc.layers, name)
        assert layer in present or layer.__base__ in present, name


@pytest.mark.parametrize(
    "name", [n for n in sc.layers.__all__ if n.removesuffix("Transpose")[-1] == "D"]
)
def test_layers_of_a_fixed_rank(name):
    layer = getattr(sc.layers, name)(*([5, 3] if name.startswith("Conv") else [3]))
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    assert (type(copy), copy.get_config()) == (type(layer), layer.get_config())
    assert f"{copy.rank}D" in name


@pytest.mark.parametrize("rank", range(1, 8))
@pytest.mark.parametrize(("make", "make_batch"), KINDS)
def test_graphs_equal_eager_execution_in_every_rank(rng, rank, make, make_batch):
    model, batch = make(rank), make_batch(rng, rank)
    eager, traced = model(batch), model.predict_on_batch(batch)
    for key, symbolic in model.output.items():
        assert_close(traced[key], eager[key], 2e-5)
        assert eager[key].shape[1:] == symbolic.shape[1:]


@pytest.mark.parametrize("policy", ["float64", "mixed_float16", "mixed_bfloat16", "bfloat16"])
@pytest.mark.parametrize(("make", "make_batch"), [*KINDS, zoo.MODELS["open3d"]])
def test_dtype_policies(rng, policy, make, make_batch):
    batch, plain = make_batch(rng), make()
    keras.config.set_dtype_policy(policy)
    model = make()
    model.set_weights(plain.get_weights())
    with tf.GradientTape() as tape:
        outputs = model(batch, training=True)
        total = tf.add_n([tf.reduce_sum(tf.cast(y, tf.float32) ** 2) for y in outputs.values()])
    for key, expected in plain(batch, training=True).items():
        assert outputs[key].dtype == model.dtype_policy.compute_dtype
        assert_close(outputs[key], expected, 2e-5 if policy == "float64" else 0.06)
    for weight in model.trainable_weights:
        assert weight.dtype == model.dtype_policy.variable_dtype
    for gradient in tape.gradient(total, model.trainable_weights):
        assert np.isfinite(tf.cast(gradient, tf.float32)).all()


def test_saved_models_open_in_a_fresh_process(rng, tmp_path):
    def unet():
        return sc.models.MinkUNet(4, 3)

    models = {**zoo.MODELS, "unet": (unet, zoo.voxel_batch), "mixed": zoo.MODELS["points"]}
    expected = {}
    for name, (make, make_batch) in models.items():
        keras.config.set_dtype_policy("mixed_bfloat16" if name == "mixed" else "float32")
        model, batch = make(), tf.nest.map_structure(tf.constant, make_batch(rng))
        model(batch, training=True)  # moves the statistics
        model.save(tmp_path / f"{name}.keras")
        options = {}
        if name.startswith("subclassed"):
            specs = {k: tf.TensorSpec([None, *v.shape[1:]], v.dtype) for k, v in batch.items()}
            options = {"input_signature": [specs]}
        model.export(tmp_path / name, verbose=False, **options)
        np.savez(tmp_path / f"{name}.npz", **(batch := make_batch(rng, count=55)))
        expected[name] = tf.nest.flatten(model(tf.nest.map_structure(tf.constant, batch)))
    code = """
        import sys, keras, numpy as np, tensorflow as tf, zoo
        for name in sys.argv[1:]:
            batch = {key: tf.constant(value) for key, value in np.load(f"{name}.npz").items()}
            loaded, served = keras.models.load_model(f"{name}.keras"), tf.saved_model.load(name)
            for kind, result in (("keras", loaded(batch)), ("served", served.serve(batch))):
                outputs = [tf.cast(y, "float32") for y in tf.nest.flatten(result)]
                np.savez(f"{name}.{kind}.npz", *outputs)
    """
    run_python(code, *models, cwd=tmp_path)
    for name, outputs in expected.items():
        for kind, tolerance in (("keras", 0), ("served", 0.02 if name == "mixed" else 2e-5)):
            actual = np.load(tmp_path / f"{name}.{kind}.npz").values()
            for ours, wanted in zip(actual, outputs, strict=True):
                assert_close(ours, wanted, tolerance)


def test_convolution_layer_is_the_function_with_bias_and_activation(rng):
    x = random_tensor(rng, 4)
    for activation in ("relu", "gelu", None):
        layer = sc.layers.DepthwiseConv3D(
            3, depth_multiplier=3, activation=activation, bias_initializer="normal", dtype="float64"
        )
        y = layer(x)
        plain = sc.nn.conv(x, layer.kernel, sc.offsets.cube(3, 3), groups=4).features + layer.bias
        assert_close(y, keras.activations.get(activation)(plain))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sc.layers.Conv3D(4, 3, padding="same"), "padding: .*expand=True"),
        (lambda: sc.layers.MaxPooling3D(padding="valid"), "padding: "),
        (lambda: sc.layers.Conv3D(4), "kernel_size: is needed"),
        (lambda: sc.layers.MaxPooling3D(region="cross"), "pool_size: a cross needs odd"),
        (lambda: sc.layers.Conv3D(0, 3), "filters: "),
        (lambda: sc.layers.Conv3D(4, 3, region="ball"), "region: "),
        (lambda: sc.layers.Conv2D(4, 3), "offsets: expected shape"),
        (lambda: sc.layers.Conv3D(4, 3, groups=2), "groups: is 2"),
        (lambda: sc.layers.Conv(8, 4, 3), "rank: "),
        (lambda: sc.layers.Prune(), r"expected \[x, mask\]"),
        (lambda: sc.layers.Voxelize(), "expected a PointTensor"),
        (lambda: sc.layers.ToSparse(), "expected a dict with 'features'"),
        (lambda: sc.models.MinkUNet(3, 2, variant="19"), "variant: "),
    ],
)
def test_bad_arguments(rng, make, message):
    with pytest.raises(BAD_INPUT, match=message):
        make()(random_tensor(rng))
