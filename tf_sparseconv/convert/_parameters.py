"""What PyTorch modules call each weight of our layers, and how it must be rearranged."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras
import numpy as np

from .. import layers
from .._keras.private import is_stock_layer_class
from ._kernel import kernel, row_major_order
from ._names import attribute_names, own_weights
from ._spconv import Filter, axes_of

BATCH_NORMS = (layers.BatchNormalization, keras.layers.BatchNormalization)
OTHER_NORMS = (
    layers.LayerNormalization,
    layers.GroupNormalization,
    layers.InstanceNormalization,
    keras.layers.LayerNormalization,
    keras.layers.GroupNormalization,
)
OF_OPEN3D = (layers.ContinuousConv, layers.SparseConv, layers.SparseConvTranspose)
DENSE_CONVOLUTIONS = (
    *(keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D),
    *(keras.layers.Conv1DTranspose, keras.layers.Conv2DTranspose, keras.layers.Conv3DTranspose),
    *(keras.layers.DepthwiseConv1D, keras.layers.DepthwiseConv2D),
)
# Toolboxes whose convolutions are spconv's.
ON_SPCONV = ("pointcept", "openpcdet")
# The source of a sparse layer that takes the weights of one of OpenPCDet's dense ones.
DENSE = "dense"


class Parameter(NamedTuple):
    name: str  # within its module
    variable: Any  # None for what we do not need, but `convert` may check
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


def parameters(
    layer: keras.Layer, source: str, layout: str, held: Collection[str]
) -> list[Parameter]:
    """Of the layer's own weights. `held` is what the checkpoint has within its module."""

    def inner(name: str) -> str:
        """MinkowskiEngine's layers hold PyTorch's, where the others' derive from them."""
        return f"{name}." if source == "minkowski" and "weight" not in held else ""

    if isinstance(layer, BATCH_NORMS):
        found = [
            Parameter(f"{inner('bn')}weight", layer.gamma),
            Parameter(f"{inner('bn')}bias", layer.beta),
            Parameter(f"{inner('bn')}running_mean", layer.moving_mean),
            Parameter(f"{inner('bn')}running_var", layer.moving_variance),
        ]
        return [*_present(found), Parameter(f"{inner('bn')}num_batches_tracked", None)]
    if isinstance(layer, OTHER_NORMS):
        weight = Parameter("weight", layer.gamma, _one_row)
        return _present([weight, Parameter("bias", layer.beta, _one_row)])
    if isinstance(layer, keras.layers.Embedding):
        return [Parameter("weight", layer.embeddings)]
    if isinstance(layer, keras.layers.Dense):
        weight = Parameter(f"{inner('linear')}weight", layer.kernel, np.transpose)
        return _present([weight, Parameter(f"{inner('linear')}bias", layer.bias)])
    if isinstance(layer, DENSE_CONVOLUTIONS):
        weight = Parameter("weight", layer.kernel, functools.partial(_dense_filter, layer, source))
        return _present([weight, Parameter("bias", layer.bias)])
    if isinstance(layer, layers.Conv) and source == DENSE:
        weight = Parameter("weight", layer.kernel, functools.partial(_from_dense, layer))
        return _present([weight, Parameter("bias", layer.bias)])
    if isinstance(layer, layers.Conv | layers.DepthwiseConv):
        name = "weight" if source in ("spconv", *ON_SPCONV) else "kernel"
        weight = Parameter(name, layer.kernel, functools.partial(_filter, layer, source, layout))
        return _present([weight, Parameter("bias", layer.bias, _one_row)])
    if isinstance(layer, OF_OPEN3D):
        found = [Parameter("kernel", layer.kernel), Parameter("bias", layer.bias)]
        found.append(Parameter("dense.weight", getattr(layer, "dense_kernel", None), np.transpose))
        return [*_present(found), Parameter("offset", None, functools.partial(_same_offset, layer))]
    if _needs_rearranging(layer):
        raise ValueError(
            f"names: cannot load a {type(layer).__name__} such as {layer.name!r}, because we do "
            "not know how its weights are laid out. Put it in `keep`, or arrange its weights as "
            "Keras does and name each of them."
        )
    return [
        Parameter(
            next((n for n in attribute_names(layer, weight) if n in held), weight.name), weight
        )
        for weight in own_weights(layer)
    ]


def bare_parameter(
    key: str, weight: keras.Variable, owner: keras.Layer, source: str, layout: str
) -> Parameter:
    """A kernel that is named by itself is rearranged just as if its layer were named."""
    name = key.rpartition(".")[2]
    if isinstance(owner, (keras.layers.Dense, layers.Conv, layers.DepthwiseConv)):
        found = [x for x in parameters(owner, source, layout, [name]) if x.name == name]
    elif isinstance(owner, DENSE_CONVOLUTIONS):
        found = parameters(owner, source, layout, [name])
    else:
        found = []
    return next((each for each in found if each.variable is weight), Parameter(name, weight))


def spconv_filter(layer: keras.Layer, source: str) -> Filter | None:
    """What spconv would hold for the layer."""
    is_conv = isinstance(layer, layers.Conv) and layer.kernel_size is not None
    if not is_conv or source not in ("spconv", *ON_SPCONV):
        return None
    sizes = layer.kernel_size[:: -1 if source == "openpcdet" else 1]
    _, channels, filters = layer.kernel.shape
    return Filter(sizes, channels, filters, max(*sizes, *layer.strides) == 1)


def _needs_rearranging(layer: keras.Layer) -> bool:
    """A user's own layer holds bare parameters, but a stock one may order its axes otherwise."""
    return any(map(is_stock_layer_class, type(layer).__mro__))


def _present(found: list[Parameter]) -> list[Parameter]:
    return [each for each in found if each.variable is not None]


def _one_row(bias: np.ndarray) -> np.ndarray:
    return bias[0] if bias.ndim == 2 and len(bias) == 1 else bias


def _same_offset(layer: Any, offset: np.ndarray) -> np.ndarray:
    """Open3D stores it beside the weights, but for us it is a setting."""
    if offset.shape != (3,) or not np.allclose(offset, layer.offset):
        raise ValueError(f"give the layer {layer.name!r} offset={offset.tolist()}.")
    return offset


def _dense_filter(layer: Any, source: str, weights: np.ndarray) -> np.ndarray:
    """PyTorch has the channels first. OpenPCDet's maps have y before x, unlike `SECOND`'s."""
    if weights.ndim != layer.kernel.ndim:
        return weights
    spatial = range(2, weights.ndim)[:: -1 if source == "openpcdet" else 1]
    moved = weights.transpose(*spatial, 1, 0)
    if hasattr(layer, "depth_multiplier") and moved.shape[-2] == 1:
        return moved.reshape(*moved.shape[:-2], -1, layer.depth_multiplier)
    return moved


def _from_dense(layer: Any, weights: np.ndarray) -> np.ndarray:
    """From `[out, in, y, x]` or, for a transposed convolution, from `[in, out, y, x]`."""
    moved = weights.T.swapaxes(-1, -2) if isinstance(layer, layers.ConvTranspose) else weights.T
    fits = moved.shape[:-2] == layer.kernel_size
    return moved.reshape(-1, *moved.shape[-2:]) if fits else weights


def _filter(layer: Any, source: str, layout: str, weights: np.ndarray) -> np.ndarray:
    ours = layer._offsets
    if layer.kernel_size is None:
        raise ValueError("the layer needs the source's kernel_size, besides its region.")
    if source == "openpcdet" and weights.ndim == len(layer.kernel_size) + 2:  # z, y, x
        spatial = axes_of(layout, weights.ndim - 2)[:-2].tolist()
        weights = np.moveaxis(weights, spatial, spatial[::-1])
    source = "spconv" if source in ON_SPCONV else source
    converted, theirs = kernel(
        weights,
        source,
        layer.kernel_size,
        strides=layer.strides,
        dilation=layer.dilation_rate,
        padding=(-ours.min(axis=0)).tolist() if source == "spconv" else None,
        region="cross" if layer.region == "cross" else "cube",
        layout=layout,
    )
    order = row_major_order(ours)
    if not np.array_equal(ours[order], theirs):
        raise ValueError(
            f"{source} centres this kernel otherwise. Give the layer "
            f"padding={tuple((-theirs.min(axis=0)).tolist())}."
        )
    return converted[np.argsort(order)]
