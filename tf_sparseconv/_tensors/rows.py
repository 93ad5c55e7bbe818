"""The base of `SparseTensor` and `PointTensor`: feature rows that pass for a `[None, C]` tensor."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import tensorflow as tf

from .._arguments import TensorLike, as_tensor, checked, row_count, same_rows, with_rank
from .._keras.hook import guard
from .._keras.private import KerasTensorLike, is_shape_placeholder
from .._primitives.maps import Map
from .._primitives.normalization import add
from .extension import HoldsHandle, assemble, refuse_batching

R = TypeVar("R", bound="Rows")

_VALUES = (int, float, np.generic, np.ndarray, tf.Tensor)


def features(x: TensorLike) -> tf.Tensor:
    """The `[N, C]` features of a sparse or point tensor; any other tensor as it is.

    Use this in your own layers: while Keras infers shapes, `x` is a plain tensor.
    """
    return x.features if isinstance(x, Rows) else as_tensor(x, "x")


def with_features(x: TensorLike, features: TensorLike) -> Any:
    """The voxels or points of `x` with other `[N, C]` features; for any other `x`, the features.

    Use this in your own layers: while Keras infers shapes, `x` is a plain tensor.
    """
    return x.with_features(features) if isinstance(x, Rows) else as_tensor(features, "features")


def align(x: R, like: R) -> R:
    """`x` with its rows in the order of `like`, which must have the same voxels or points."""
    if is_shape_placeholder(features(x)):
        return x
    if not isinstance(x, Rows) or type(x) is not type(like):
        kinds = " and ".join(type(each).__qualname__ for each in (x, like))
        raise TypeError(f"x, like: expected two sparse tensors or two point tensors, not {kinds}.")
    return like._replace(like._features_of(x))


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Rows", other: Any) -> Any:
        if not isinstance(other, Rows):
            other = tf.convert_to_tensor(other, dtype_hint=self.dtype)
        return function(other, self) if reflected else function(self, other)

    return apply


class _FeatureGradient:
    """Lets a tape watch a tensor, and give its gradient as one of the same kind."""

    def get_gradient_components(self, value: "Rows") -> tf.Tensor:
        return value.features

    def replace_gradient_components(self, value: R, gradient: tf.Tensor | None) -> R | None:
        return None if gradient is None else value._replace(tf.convert_to_tensor(gradient))


class Rows(HoldsHandle, KerasTensorLike):
    __slots__ = ()
    __composite_gradient__ = _FeatureGradient()
    __array_priority__ = 1000  # so that `array * x` comes to __rmul__

    if TYPE_CHECKING:  # at run time, annotations here would become fields
        features: tf.Tensor

    @property
    def F(self) -> tf.Tensor:
        """Short for `features`."""
        return self.features

    @property
    def shape(self) -> tf.TensorShape:
        """`[None, C]`: no layer or trace should depend on the number of rows."""
        if guard().is_slicing():
            refuse_batching()
        return tf.TensorShape([None, self.features.shape[1]])

    @property
    def dtype(self) -> tf.DType:
        return self.features.dtype

    @property
    def ndim(self) -> int:
        return 2

    def with_features(self: R, features: TensorLike) -> R:
        """The same voxels or points with other `[N, C]` features."""
        features = as_tensor(features, "features", tf.float32)
        features = with_rank(features, 2, "features", "[rows, channels]")
        if features.shape[0] is not None and self.features.shape[0] is not None:
            same_rows(features, "features", self.features, "voxels or points")
        return self._replace(features)

    def numpy(self) -> np.ndarray:
        """The features."""
        return self.features.numpy()

    def set_shape(self, shape: Any) -> None:
        self.features.set_shape(shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.asarray(self._paired().features), dtype)

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        """Losses, metrics and ops that do not act row by row see the features."""
        return tf.convert_to_tensor(self._paired().features, dtype=dtype, name=name)

    def __tf_tracing_type__(self, context: Any) -> tf.TypeSpec:
        return self._spec()

    def __getitem__(self, key: Any) -> Any:
        """`x[:, a:b]` keeps the voxels or points; any other key gives a plain tensor."""
        if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], slice):
            every_row = isinstance(key[0], slice) and key[0] == slice(None)
            if every_row or key[0] is Ellipsis:
                return self._replace(self.features[key])
        return self._paired().features[key]

    def __bool__(self) -> bool:
        return bool(self.features)

    def __iter__(self) -> Any:
        raise TypeError(f"Cannot iterate over a {type(self).__qualname__}; use its features.")

    __add__, __radd__ = _operator(tf.add), _operator(tf.add, True)
    __sub__, __rsub__ = _operator(tf.subtract), _operator(tf.subtract, True)
    __mul__, __rmul__ = _operator(tf.multiply), _operator(tf.multiply, True)
    __truediv__, __rtruediv__ = _operator(tf.truediv), _operator(tf.truediv, True)
    __pow__, __rpow__ = _operator(tf.pow), _operator(tf.pow, True)
    __mod__, __rmod__ = _operator(tf.math.floormod), _operator(tf.math.floormod, True)
    __floordiv__ = _operator(tf.math.floordiv)
    __rfloordiv__ = _operator(tf.math.floordiv, True)
    __and__ = __rand__ = _operator(tf.logical_and)
    __or__ = __ror__ = _operator(tf.logical_or)
    __lt__, __le__ = _operator(tf.less), _operator(tf.less_equal)
    __gt__, __ge__ = _operator(tf.greater), _operator(tf.greater_equal)
    __matmul__ = _operator(tf.matmul)

    __hash__ = HoldsHandle.__hash__

    def __eq__(self, other: object) -> Any:
        """Elementwise with a number or a plain tensor. Two of ours are equal only if identical."""
        return _operator(tf.equal)(self, other) if isinstance(other, _VALUES) else self is other

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else tf.logical_not(equal)

    def __neg__(self: R) -> R:
        return self._replace(-self.features)

    def __abs__(self: R) -> R:
        return self._replace(tf.abs(self.features))

    def __invert__(self: R) -> R:
        return self._replace(~self.features)

    def _replace(self: R, features: tf.Tensor) -> R:
        return assemble(type(self), **{**self._fields(), "features": features})

    def _paired(self: R) -> R:
        """For a stock op that is about to pair these rows with its first operand's, by position.

        A loss or a metric gets them in the labels' order. Any other op refuses another order.
        """
        first, has_labels = self._leader()
        if first is self:
            return self
        if has_labels:
            return align(self, first)
        other_count = tf.not_equal(row_count(self.features), row_count(first.features))
        message = (
            "operands: this op pairs rows by position, but they differ in their voxels or their "
            "order. `sc.align(b, a)` gives `b` in the order of `a`. To pair them by position all "
            "the same, pass sc.features of each."
        )
        return self._replace(checked(self.features, other_count | self._lies_like(first), message))

    def _leader(self: R) -> tuple[R, bool]:
        """The running stock op's first operand, if this lies as a later one does; else this."""
        operands, has_labels = guard().stock_call()
        ours = [each for each in operands if isinstance(each, type(self))]
        shared = [self._shares_rows(each) for each in ours]
        follows = any(shared) and not shared[0] and not is_shape_placeholder(self.features)
        return ours[0] if follows else self, has_labels

    def _lies_like(self: R, other: R) -> tf.Tensor:
        """Whether both have the same voxels or points, in one order."""
        ours, theirs = self._places(), other._places()
        equal = tf.raw_ops.Equal(x=ours, y=theirs, incompatible_shape_error=False)
        return tf.reduce_all(equal) & tf.equal(tf.size(ours), tf.size(theirs))

    # For subclasses.

    def _shares_rows(self: R, other: R) -> bool:
        """Whether it is known, without running anything, that both have the same rows."""
        raise NotImplementedError

    def _places(self) -> tf.Tensor:
        """Each row's item and its voxel or position, in float64."""
        raise NotImplementedError

    def _features_of(self: R, other: R) -> tf.Tensor:
        """`other`'s features in this one's row order. Raises unless both have the same rows."""
        raise NotImplementedError

    def _sum(self: R, others: Sequence[R], subtract: bool = False) -> R:
        parts = [self.features, *map(self._features_of, others)]
        total = parts[0]
        for part in parts[1:]:
            total = total - part if subtract else add(total, part)
        return self._replace(total)

    def _batch_map(self) -> Map:
        """Each row reads the row of its batch item."""
        raise NotImplementedError
