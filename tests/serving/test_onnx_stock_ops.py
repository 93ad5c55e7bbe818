"""Keras's ops on each row by itself, in an ONNX file against TensorFlow."""

import functools

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from exported import check_onnx

import tf_sparseconv as sc

K = keras.ops
ROWS = np.float32(
    [[0, -0.0, 1, -1], [0.5, 0.5, -2.5, 1.5], [1e-7, -1e-7, 30, -30], [0.3, -0.7, 2.1, -0.4]]
)
NOT_FINITE = np.float32([[np.nan, 1, 2, 0], [1, np.nan, -2, 0], [np.inf, 1, 2, -np.inf]])

UNARY = """
    abs angle arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil celu cos cosh deg2rad elu erf
    erfc exp exp2 expm1 floor gelu hard_shrink hard_sigmoid hard_silu hard_tanh isfinite isinf isnan
    isneginf isposinf leaky_relu log log10 log1p log2 log_sigmoid logical_not nan_to_num negative
    reciprocal relu relu6 round rsqrt selu sigmoid sign signbit silu sin sinc sinh soft_shrink
    softplus softsign sparse_plus sparse_sigmoid sqrt square squareplus tan tanh tanh_shrink trunc
"""
ALONG_A_ROW = """
    all any argmax argmin average count_nonzero cumprod cumsum diff flip glu layer_normalization
    log_softmax logsumexp max mean median min nanargmax nanmax nanmean nanmin nansum norm normalize
    prod ptp rms_normalization std sum var
"""
BINARY = """
    add arctan2 copysign divide divide_no_nan equal floor_divide fmax fmod greater heaviside hypot
    isclose less_equal logaddexp logical_and logical_xor maximum minimum mod multiply power subtract
"""
ON_INTEGERS = "bitwise_and bitwise_or bitwise_xor floor_divide left_shift mod right_shift"
# TensorFlow's own results for NaN depend on the build.
ONLY_FINITE = "argsort softmax sort sparsemax"


def whole(x):
    return tf.cast(tf.where(tf.math.is_finite(x), x, 0) * 2, tf.int32)


def known(names, apply):
    """Older versions of Keras lack some."""
    return {x: functools.partial(apply, getattr(K, x)) for x in names.split() if hasattr(K, x)}


GROUPS = {
    "unary": known(UNARY, lambda f, x: f(x)),
    "along a row": known(ALONG_A_ROW, lambda f, x: f(x, axis=-1)),
    "binary": known(BINARY, lambda f, x: f(x, x[:, ::-1])),
    "on integers": known(ON_INTEGERS, lambda f, x: f(whole(x), tf.abs(whole(x[:, ::-1])) % 5 + 1)),
    "only finite": known(ONLY_FINITE, lambda f, x: f(x, axis=-1)),
    "others": {
        "one_hot": lambda x: tf.one_hot(whole(x), 3),
        "one_hot on an axis": lambda x: tf.one_hot(whole(x), 3, 5.0, -1.0, axis=1),
        "multi_hot": lambda x: K.multi_hot(whole(x), 3),
        "clip": lambda x: K.clip(x, -1, 0.5),
        "cross": lambda x: K.cross(x[:, :3], x[:, 1:]),
        "digitize": lambda x: K.digitize(x, [-1, 0, 0.3, 0.5]),
        "einsum": lambda x: K.einsum("nc,nd->ncd", x, x),
        "pad": lambda x: K.pad(x, [(0, 0), (1, 2)]),
        "repeat": lambda x: K.repeat(x, 2, axis=1),
        "roll": lambda x: K.roll(x, -5, axis=-1),
        "search left": lambda x: K.searchsorted(np.float32([-1, 0, 0.5]), x[:, 0]),
        "search right": lambda x: K.searchsorted(np.float32([-1, 0, 0.5]), x[:, 0], "right"),
        "select": lambda x: K.select([x > 1, x < 0], [x, -x], 3.0),
        "take": lambda x: K.take(x, [0, -1], axis=1),
        "tile": lambda x: K.tile(x, [1, 2]),
    },
}


class Applying(keras.Model):
    def __init__(self, functions):
        super().__init__()
        self.apply = lambda x: {name: function(x) for name, function in functions.items()}
        self.built = True

    def call(self, x):
        return self.apply(x)


@pytest.mark.parametrize("group", GROUPS)
def test_they_give_what_tensorflow_gives(group, tmp_path):
    model, path = Applying(GROUPS[group]), tmp_path / "model.onnx"
    sc.serving.export_onnx(model, path, [tf.TensorSpec([None, 4])])
    check_onnx(path)
    session = onnxruntime.InferenceSession(path)
    rows = ROWS if group == "only finite" else np.r_[ROWS, NOT_FINITE]
    expected = model.apply(tf.constant(rows))
    for count in (len(rows), 0):
        results = session.run(list(expected), {"input": rows[:count]})
        for name, found in zip(expected, results, strict=True):
            wanted = expected[name].numpy()[:count]
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
            # These two are exact near zero, which is what they are for.
            least = 0 if name in ("log1p", "expm1") else 1e-6
            np.testing.assert_allclose(found, wanted, 1e-4, least, err_msg=name)
            if name == "one_hot" and count:
                assert whole(rows)[3, 1] == -1 and not found[3, 1].any()
