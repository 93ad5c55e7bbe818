"""Does for a convolution and its normalisation, eagerly, what `ops/fusion.cc` does in a graph."""

import os
from typing import Any

import keras
import tensorflow as tf

from .._arguments import as_parameter
from .._keras import private
from .._primitives.convolution import Ending
from .._tensors import SparseTensor
from ._convolution import Conv, ConvTranspose
from ._normalization import BatchNormalization

_IS_ON = os.environ.get("TFSC_FUSION") != "0"
_ACTIVATIONS = keras.activations.linear, keras.activations.relu


def fused_inference(conv: Any, norm: Any, x: Any, residual: Any) -> SparseTensor | None:
    """`norm(conv(x), residual=residual)` with the same bits, or None if it takes separate ops."""
    if not (_IS_ON and tf.executing_eagerly()) or private.is_recording():
        return None
    if not (_is_plain(conv, x, Conv, ConvTranspose) and _is_plain(norm, x, BatchNormalization)):
        return None
    if conv.kernel_scale is not None or not (residual is None or _fits(residual, conv, x)):
        return None
    gamma, beta = norm._gamma_and_beta(x.features)
    moving = norm.moving_mean, norm.moving_variance
    ending = Ending(
        [gamma, *(as_parameter(each, "statistics", x.features) for each in moving), beta],
        norm.epsilon,
        [] if residual is None else [residual.features],
        norm.activation is keras.activations.relu,
    )
    return conv._convolve(x, None, conv.kernel, conv.groups, None, ending)


def _is_plain(layer: Any, x: Any, *kinds: type) -> bool:
    is_ours = type(layer) in kinds and "call" not in vars(layer)
    return is_ours and layer.activation in _ACTIVATIONS and layer._takes_as_it_is(x)


def _fits(residual: Any, conv: Any, x: SparseTensor) -> bool:
    """Whether it has the rows and the channels that the convolution will give."""
    return (
        conv._takes_as_it_is(residual)
        and not conv.expand
        and all(stride == 1 for stride in conv.strides)
        and residual.manager._handle is x.manager._handle
        and residual.tensor_stride == x.tensor_stride
        and residual.features.shape[1] == conv.filters
    )
