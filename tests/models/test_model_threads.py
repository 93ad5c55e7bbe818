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
    for model, x in (
        (sc.models.SPVCNN(4, 19, 0.2, width=1 / 4), points),
        (sc.models.ResNet(4, 19, "14", width=1 / 16), clouds),
    ):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.AdamW(), loss, run_eagerly=True)
        model.train_on_batch(x, rng.integers(0, 19, count))
        state = [each.numpy().tobytes() for each in (*model.weights, *model.optimizer.variables)]
        print(hashlib.sha256(b"".join(state)).hexdigest())
"""


def test_a_training_step():
    assert run_python(STEP, 1, **WITHOUT_GPUS) == run_python(STEP, 3, **WITHOUT_GPUS)
