"""Training, saving, exporting and replicas on a GPU, against the CPU."""

import pickle

import keras
import numpy as np
import pytest
import replicas
import tensorflow as tf
import zoo
from helpers import EMULATED, WITH_TF32, WITHOUT_GPUS, assert_close, random_voxels, run_python
from oracle import TOLERANCE

import tf_sparseconv as sc


def small_model():
    keras.utils.set_random_seed(0)
    inputs = sc.Input(4)
    skip = sc.models.ResidualBlock(12)(sc.layers.ToSparse()(inputs))
    x = sc.models.ConvBlock(12, 2, 2, transposed=True)(sc.models.ConvBlock(16, 2, 2)(skip))
    x = sc.layers.Conv3D(3, 1)(keras.layers.Concatenate()([x, skip]))
    model = keras.Model(inputs, sc.layers.ToFeatures()(x))
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.fixture
def batches(rng):
    clouds = [random_voxels(rng, count, side=8) for count in (200, 90, 150)]
    return [
        ({"features": np.float32(rng.normal(size=(len(c), 4))), "coordinates": c}, c[:, 1] % 3)
        for c in clouds
    ]


def fitted(device, batches, prepare=lambda dataset, model: dataset):
    with tf.device(device):
        model = small_model()
        dataset = prepare(replicas.as_dataset(batches), model)
        losses = model.fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert device in model.weights[0].value.device
    return model, [np.array(losses), np.concatenate([w.ravel() for w in model.get_weights()])]


def test_fit_save_and_export(batches, tmp_path):
    (model, results), (_, wanted) = fitted("GPU", batches), fitted("CPU", batches)
    for pair in zip(results, wanted, strict=True):
        assert_close(*pair, 1e-5)
    batch, logits = batches[0][0], model.predict_on_batch(batches[0][0])
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict_on_batch(batch), logits)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_array_equal(served.serve(batch), logits)

    np.savez(tmp_path / "batch.npz", **batch)
    code = """
        import numpy as np, tensorflow as tf, tf_sparseconv
        assert not tf.config.list_physical_devices("GPU")
        served = tf.saved_model.load("served")
        np.save("logits.npy", served.serve(dict(np.load("batch.npz"))))
    """
    run_python(code, cwd=tmp_path, **WITHOUT_GPUS)
    assert_close(np.load(tmp_path / "logits.npy"), logits, 1e-5)


def ptv3_losses(device, policy):
    """Of twelve steps, with heads of 16 and 24 channels, and patches that borrow."""
    rng = np.random.default_rng(0)
    voxels = random_voxels(rng, 300, side=10)
    features = np.float32(rng.normal(size=(len(voxels), 4)))
    batch = {"features": features, "coordinates": voxels}, features[:, :3].argmax(axis=1)
    sizes = {"enc_channels": (32, 48), "enc_num_head": (2, 2), "dec_channels": (32,)}
    sizes |= {"enc_patch_size": 80, "drop_path": 0.0, "shuffle_orders": False}
    with tf.device(device):
        keras.utils.set_random_seed(0)
        model = sc.models.PointTransformerV3(4, 3, dtype=policy, **zoo.SMALL_TRANSFORMER | sizes)
        model.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
        losses = []
        for _ in range(12):
            model.reset_metrics()
            losses.append(float(model.train_on_batch(*batch)))
    return losses


def test_a_small_ptv3_trains_on_tensor_cores_as_on_the_cpu():
    code = """
        import runpy, sys
        losses = runpy.run_path(sys.argv[1])["ptv3_losses"]
        for policy in ("float32", "mixed_float16"):
            print(*losses("GPU", policy))
    """
    wanted = ptv3_losses("CPU", "float32")
    assert wanted[-1] < wanted[0] / 2
    on_gpu = np.loadtxt(run_python(code, __file__, **WITH_TF32).splitlines())
    for losses in on_gpu:
        assert_close(losses, wanted, TOLERANCE["float16"])


def test_managers_made_in_a_dataset(batches):
    def prefetched(dataset, model):
        to_gpu = tf.data.experimental.prefetch_to_device("GPU:0")
        return sc.data.prebuild_maps(dataset, model).apply(to_gpu)

    wanted = fitted("GPU", batches)[1]
    for prepare in (sc.data.prebuild_maps, prefetched):
        np.testing.assert_equal(fitted("GPU", batches, prepare)[1], wanted)


def on_two_gpus():
    """In a fresh process. An emulated device that touched the other's memory would crash it."""
    x = sc.SparseTensor(np.arange(3.0)[:, None], [[0, 4], [0, 5], [0, 7]])
    results = []
    for device in ("GPU:0", "GPU:1", "GPU:0"):
        with tf.device(device):
            x = sc.nn.conv(x, np.ones((3, 1, 1)), sc.offsets.cube(3, 1))
        results.append((x.features.device[-5:], x.numpy().ravel().tolist()))
    exchange = tf.distribute.ReductionToOneDevice() if EMULATED else None  # which has no NCCL
    return results, replicas.on_replicas(
        tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"], exchange)
    )


def test_two_mirrored_devices(tmp_path):
    if not EMULATED and len(tf.config.list_physical_devices("GPU")) < 2:
        pytest.skip("TensorFlow sees only one GPU")
    code = """
        import faulthandler, pathlib, pickle, runpy, sys
        faulthandler.dump_traceback_later(300, exit=True)  # replicas out of step wait for ever
        results = runpy.run_path(sys.argv[1])["on_two_gpus"]()
        pathlib.Path(sys.argv[2]).write_bytes(pickle.dumps(results))
    """
    run_python(code, __file__, tmp_path / "results", TFSC_EMULATED_GPUS="2")
    moved, trained = pickle.loads((tmp_path / "results").read_bytes())
    assert moved == [("GPU:0", [1, 1, 2]), ("GPU:1", [2, 2, 2]), ("GPU:0", [4, 4, 2])]
    try:
        with tf.device("CPU"):
            wanted = replicas.on_one_device(2)
    finally:
        keras.config.set_floatx("float32")
    for ours, theirs in zip(trained, wanted, strict=True):
        assert_close(np.array(ours), np.array(theirs))
