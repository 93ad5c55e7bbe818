"""The command on a GPU: `info --check`, and `train` and `predict` on a crop of a real tile."""

import re

import laspy
import numpy as np
from helpers import DATA, EMULATED, WITH_TF32, WITHOUT_GPUS, needs_data, run_python

TRAIN_AND_PREDICT = """
    import sys, tensorflow as tf
    from tf_sparseconv import cli
    name, classes = sys.argv[1], "other=1 ground=2 vegetation=5,3,4 building=6"
    assert bool(tf.config.list_physical_devices("GPU")) == (name != "cpu")
    for words in (
        f"train crop.laz --classes {classes} --voxel-size 0.5 --steps 3 --output {name}.keras",
        f"predict {'cpu' if name == 'tf32' else name}.keras crop.laz {name}.laz",
    ):
        assert cli.main(words.split()) == 0
"""


def test_info_checks_every_kernel_on_tensor_cores():
    code = """
        import tensorflow as tf, tf_sparseconv as sc
        from helpers import EMULATED
        from tf_sparseconv import cli
        assert cli.main(["info", "--check"]) == 0
        if EMULATED:  # a kernel that had not yet run would check itself, and wait for that
            from emulation import counting
            for dtype in ("float16", "bfloat16", "float32"):
                for width in range(8, 129, 8):
                    rows = tf.ones([3, 1, width], dtype)
                    x = sc.SparseTensor(rows[:, 0], [[0, 0], [0, 1], [0, 2]])
                    kernel = tf.ones([1, width, width])
                    with counting(sc.serving.op_library()) as counts, tf.GradientTape() as tape:
                        tape.watch(kernel)
                        y = sc.nn.conv(x, kernel, [[0]]).features
                        tape.gradient(y, kernel)
                        sc.ops.segment_attention(rows, rows, rows, [0, 3])
                    print("waits", counts.waits, counts.tensor_core_multiply_adds > 0)
    """
    printed = run_python(code, **WITH_TF32)
    assert printed.count("GPU:0 agrees with the CPU") == 7
    # Checking the row splits, and fetching them, are the two waits.
    assert re.findall("waits (.*)", printed) == ["2 True"] * 48 * EMULATED


@needs_data
def test_train_and_predict_agree_with_the_cpu(tmp_path):
    tile = laspy.read(DATA / "aerial" / "tile_77050_627755.laz")
    offsets = tile.xyz[:, :2] - tile.xyz[:, :2].mean(axis=0)
    tile.points = tile.points[np.abs(offsets).max(axis=1) < 4]
    tile.write(tmp_path / "crop.laz")
    losses, classes = [], []
    for name, environment in [("cpu", WITHOUT_GPUS), ("gpu", {}), ("tf32", WITH_TF32)]:
        printed = run_python(TRAIN_AND_PREDICT, name, cwd=tmp_path, **environment)
        losses.append([float(each) for each in re.findall(r"loss (\S+)", printed)])
        classes.append(np.array(laspy.read(tmp_path / f"{name}.laz").classification))

    assert len(losses[0]) == 3
    np.testing.assert_allclose(*losses[:2], rtol=0, atol=1.5e-3)  # they are printed to three places
    assert len(np.unique(classes[0])) > 2
    # Adam takes full steps on gradients that are mere rounding, so a near tie may fall either way.
    assert np.mean(classes[0] == classes[1]) >= 0.999

    # TF32 rounds far more, and Adam magnifies that. So it predicts with the CPU's weights.
    np.testing.assert_allclose(losses[2][0], losses[0][0], rtol=0, atol=1.5e-3)
    np.testing.assert_allclose(losses[2], losses[0], rtol=0.01)
    assert np.mean(classes[0] == classes[2]) >= 0.999
