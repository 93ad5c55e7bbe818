"""Convolution with an int8 filter, for inference."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from .._arguments import as_wide
from .._library import raw
from .convolution import Convolution

CANNOT_TRAIN = (
    "a quantized convolution cannot be trained. Train the float model, and quantize that."
)


class QuantizedFilter(NamedTuple):
    """It stands for `levels * scale`."""

    levels: Any  # int8 [K, in, out]
    scale: Any  # float32 [out]

    @classmethod
    def of(cls, kernel: np.ndarray) -> "QuantizedFilter":
        scale = (np.abs(kernel).max(axis=(0, 1)) / 127).astype(np.float32)
        levels = np.rint(kernel / np.where(scale > 0, scale, 1))
        return cls(np.clip(levels, -127, 127).astype(np.int8), scale)


def quantized_output(
    convolution: Convolution, scale: tf.Tensor, bias: Any, relu: bool
) -> tf.Tensor:
    """The convolution's kernel holds the levels."""
    return raw.tfsc_quantized_conv(
        convolution.x,
        convolution.over.handle,
        convolution.in_scale,
        convolution.out_scale,
        convolution.kernel,
        scale,
        as_wide(bias, "bias", convolution.x),
        reverse=convolution.over.reverse,
        activation="relu" if relu else "linear",
    )


@tf.RegisterGradient("TfscQuantizedConv")
def _refuse_gradients(*_: Any) -> NoReturn:
    raise ValueError(f"There is no gradient: {CANNOT_TRAIN}")
