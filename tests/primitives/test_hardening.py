"""Nothing that a program or a SavedModel can ask for crashes the process."""

import pytest
from helpers import run_python

# Leaves 1 GB of address space once TensorFlow has started its threads.
CAPPED = """
import resource, numpy as np, pytest, tensorflow as tf, tf_sparseconv as sc
from tf_sparseconv._library import raw

def cube(side):
    voxels = np.indices((1, side, side, side), np.int32).reshape(4, -1).T
    return sc.SparseTensor(tf.ones([len(voxels), 1]), voxels)

def convolve(x, size, filters=1, **options):
    return sc.nn.conv(x, tf.ones([size**3, 1, filters]), sc.offsets.cube(size, 3), **options)

def refused(message):
    return pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message)

x = cube(52)
wanted = convolve(x, 3).numpy()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
"""
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "MALLOC_ARENA_MAX": "2", "TF_NUM_INTRAOP_THREADS": "2"}


def test_raw_ops_with_spoilt_arguments():
    taken, refused = map(int, run_python("import raw_ops; raw_ops.main(0, 120)").split())
    assert min(taken, refused) > 500


def test_past_a_limit_input_is_refused_without_the_memory_for_it():
    checks = """
with refused("limit.*pairs"):
    convolve(x, 31)
with refused("limit"):
    convolve(x, 27, expand=True)
with refused("offsets|kernel"):
    convolve(x, 51)
with refused("inputs"):
    raw.tfsc_gather_map([0], 2**31)
with refused("batch"):
    sc.SparseTensor([[1.0]], [[2**24, 0]])
with refused("dense|shape"):
    x.to_dense(1300)
"""
    run_python(CAPPED + checks, **ON_THE_CPU)


def test_running_out_of_memory_is_an_error_and_work_goes_on():
    checks = """
for too_much in (
    lambda: convolve(x, 1, filters=10_000),
    lambda: convolve(x, 19),
    lambda: convolve(x, 15, expand=True),
    lambda: raw.tfsc_map_lists(raw.tfsc_gather_map([0], 2**31 - 1), reverse=True),
):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        too_much()
    assert (convolve(cube(52), 3).numpy() == wanted).all()
"""
    run_python(CAPPED + checks, **ON_THE_CPU)


@pytest.mark.parametrize("threads", ["1", "4"])
def test_many_threads_share_a_loaded_model_and_a_manager(threads, tmp_path):
    code = """
        import concurrent.futures, faulthandler, keras, numpy as np, tensorflow as tf
        import tf_sparseconv as sc
        from helpers import random_tensor

        faulthandler.dump_traceback_later(300, exit=True)  # a deadlock must end as a failure
        inputs = sc.Input(channels=8)
        x = sc.layers.ToSparse()(inputs)
        y = sc.layers.Conv3DTranspose(8, 2, 2)(sc.layers.Conv3D(32, 3, 2)(x))
        y = sc.layers.BatchNormalization("relu")(y) + x
        keras.Model(inputs, sc.layers.ToFeatures()(y)).export("model", verbose=False)
        loaded = tf.saved_model.load("model")
        shared = random_tensor(np.random.default_rng(0), 8, "float32", count=9000, side=30)
        batch = {"features": shared.features, "coordinates": shared.coordinates}

        def work(turn, x):
            offsets = sc.offsets.cube(2 + turn % 3, 3)
            y = sc.nn.conv(x, tf.ones([len(offsets), 8, 8]), offsets, 1 + turn % 2)
            return loaded.serve(batch).numpy().tobytes() + y.numpy().tobytes()

        wanted = [work(turn, sc.SparseTensor(**batch)) for turn in range(6)]
        with concurrent.futures.ThreadPoolExecutor(12) as pool:
            assert list(pool.map(work, range(60), [shared] * 60)) == wanted * 10
    """
    run_python(code, cwd=tmp_path, TF_NUM_INTRAOP_THREADS=threads, TF_NUM_INTEROP_THREADS=threads)
