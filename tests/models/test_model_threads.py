"""The networks' gradients, and the fused update, have the same bits for any number of threads."""

from helpers import WITHOUT_GPUS, run_python

STEP = """
    import hashlib, sys, keras, numpy as np, tensorflow as tf
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    import tf_sparseconv as sc
    rng, count = np.random.default_rng(0), 20_000
    features = rng.normal(size=(count, 4)).astype(np.float32)
    points = sc.PointTensor(features, rng.random((count, 3)), voxel_size=0.2)
    clouds = sc.SparseTensor(features, np.pad(np.arange(count)[:, None], [(0, 0), (0, 3)]))
    keras.utils.set_random_seed(0)
    labels = rng.integers(0, 19, count)
    scene = {"positions": rng.random((count, 3)) * 24, "features": features}
    scene["boxes"] = rng.random((2000, 7)) * [24, 24, 24, 1, 1, 1, 1]
    scene["box_labels"] = np.zeros(2000, np.int32)
    detector = sc.models.CenterPoint(4, ["a"], (0, 0, 0, 24, 24, 24), (0.02, 0.02, 1), width=1 / 32)
    for model, x, y in (
        (sc.models.SPVCNN(4, 19, 0.2, width=1 / 4), points, labels),
        (sc.models.ResNet(4, 19, "14", width=1 / 16), clouds, labels),
        (detector, scene, None),
    ):
        loss = None if y is None else keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.AdamW(), loss, run_eagerly=True)
        model.train_on_batch(x, y)
        state = [each.numpy().tobytes() for each in (*model.weights, *model.optimizer.variables)]
        print(hashlib.sha256(b"".join(state)).hexdigest())
"""


def test_a_training_step():
    assert run_python(STEP, 1, **WITHOUT_GPUS) == run_python(STEP, 3, **WITHOUT_GPUS)
