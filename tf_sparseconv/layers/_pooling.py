"""Pooling, upsampling and broadcasting layers."""

from typing import Any

import tensorflow as tf

from .. import nn
from .._arguments import PerAxis, TensorLike, one_of
from .._tensors import SparseTensor
from ..nn._pooling import UNPOOL_MODES, as_rows
from ._base import Layer, Shape, WindowLayer, pair, register, with_optional_target


class _Pooling(WindowLayer):
    _reduce: str

    def __init__(
        self,
        rank: int,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis | None = None,
        *,
        dilation_rate: PerAxis = 1,
        region: str | TensorLike = "cube",
        expand: bool = False,
        out_shape: PerAxis | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, **kwargs)
        size = self._axes(pool_size, "pool_size")
        strides = pool_size if strides is None else strides
        self._set_region(size, strides, padding, dilation_rate, region, "pool_size")
        self._keep(pool_size=size, expand=expand, out_shape=self._axes(out_shape, "out_shape", 0))

    def call(self, inputs: Any) -> SparseTensor:
        x, target = with_optional_target(inputs)
        return nn.pool(
            x,
            self._offsets,
            self.strides,
            reduce=self._reduce,
            target=target,
            expand=self.expand,
            out_shape=self.out_shape,
        )


@register
class MaxPooling(_Pooling):
    """The maximum over the voxels in each window; see `sc.nn.pool`.

    `strides` defaults to `pool_size`. The other arguments, and the inputs, are those of `Conv`.
    """

    _reduce = "max"


@register
class AveragePooling(_Pooling):
    """The mean over the voxels present in each window, with the arguments of `MaxPooling`."""

    _reduce = "mean"


@register
class SumPooling(_Pooling):
    """The sum over each window, with the arguments of `MaxPooling`."""

    _reduce = "sum"


@register
class UpSampling(WindowLayer):
    """Copies each voxel's features to the finer voxels in its window; see `sc.nn.unpool`.

    `strides` defaults to `size`. Where windows overlap, a voxel gets several copies, and `reduce`
    says whether to take their `"sum"` or their `"mean"`.
    """

    def __init__(
        self,
        rank: int,
        size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis | None = None,
        *,
        dilation_rate: PerAxis = 1,
        region: str | TensorLike = "cube",
        reduce: str = "sum",
        expand: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, **kwargs)
        self._keep(size=self._axes(size, "size"), expand=expand)
        self._keep(reduce=one_of(reduce, UNPOOL_MODES, "reduce"))
        strides = size if strides is None else strides
        self._set_region(self.size, strides, padding, dilation_rate, region, "size")

    def call(self, inputs: Any) -> SparseTensor:
        x, target = with_optional_target(inputs)
        return nn.unpool(
            x, self._offsets, self.strides, reduce=self.reduce, target=target, expand=self.expand
        )


class _GlobalPooling(Layer):
    _reduce: str

    def call(self, inputs: Any) -> tf.Tensor:
        return nn.global_pool(inputs, self._reduce)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (None, input_shape[1])


@register
class GlobalMaxPooling(_GlobalPooling):
    """The maximum over each cloud, as a plain `[batch_size, C]` tensor. An empty cloud gives 0."""

    _reduce = "max"


@register
class GlobalAveragePooling(_GlobalPooling):
    """The mean over each cloud, as a plain `[batch_size, C]` tensor. An empty cloud gives 0."""

    _reduce = "mean"


@register
class GlobalSumPooling(_GlobalPooling):
    """The sum over each cloud, as a plain `[batch_size, C]` tensor."""

    _reduce = "sum"


@register
class Broadcast(Layer):
    """Spreads one row of features for each cloud over all the voxels or points of that cloud.

    Call it as `layer([x, per_item])`, where `per_item` is `[batch_size, C]`.

    `mode` says how to combine those with the features of `x`: `"add"`, `"multiply"`, or
    `"concatenate"`, which puts the channels of `x` first. With `None`, they replace those of `x`.
    """

    def __init__(self, mode: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(mode=one_of(mode, (None, "add", "multiply", "concatenate"), "mode"))

    def call(self, inputs: Any) -> Any:
        x, per_item = pair(inputs, "[x, per_item]")
        x = as_rows(x)
        spread = nn.broadcast(x, per_item)
        if self.mode == "concatenate":
            return tf.concat([x, spread], axis=1)
        return (
            {"add": tf.add, "multiply": tf.multiply}[self.mode](x, spread) if self.mode else spread
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        (_, own), (_, given) = pair(input_shape, "[x, per_item]")
        if self.mode == "concatenate":
            return (None, own + given)
        return (None, max(own, given) if self.mode else given)
