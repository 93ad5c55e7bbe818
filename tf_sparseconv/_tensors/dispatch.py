"""Makes TensorFlow's row-wise ops, and so Keras's stock layers, keep the voxels or points."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Union

import keras
import numpy as np
import tensorflow as tf

from .rows import Rows, features

_DENSE = (tf.Tensor, tf.Variable, keras.Variable, np.ndarray, np.generic, int, float, list, tuple)

# Between two of our tensors, these work over the union of the voxels. True means a difference.
_SUMS = {inspect.unwrap(api): api is tf.subtract for api in (tf.add, tf.subtract)}

_SHAPES = (tf.shape, tf.size, tf.rank)
# Each acts on its first argument row by row.
_ROW_WISE = (
    *(tf.identity, tf.stop_gradient, tf.matmul, tf.nn.bias_add, tf.math.top_k),
    *(tf.nn.dropout, tf.nn.experimental.stateless_dropout, tf.nn.softmax, tf.nn.log_softmax),
)
# So do these, if their `axis` is that of the channels.
_ALONG_AXIS = (
    *(tf.reduce_sum, tf.reduce_mean, tf.reduce_prod, tf.reduce_max, tf.reduce_min),
    *(tf.reduce_all, tf.reduce_any, tf.reduce_logsumexp, tf.math.reduce_std),
    *(tf.math.reduce_variance, tf.norm, tf.math.l2_normalize, tf.cumsum, tf.math.cumprod),
    *(tf.sort, tf.argsort, tf.reverse, tf.roll, tf.split, tf.repeat, tf.gather),
)


def lift(function: Callable[..., tf.Tensor], *operands: Any) -> Any:
    """Applies `function` to the operands' features, in the first one's row order."""
    first = _first(operands)
    meets_rows = any(len(getattr(x, "shape", ())) == 2 for x in operands if not isinstance(x, Rows))
    if meets_rows or first._leader()[1]:
        first = first._paired()
    result = function(*(first._features_of(x) if isinstance(x, Rows) else x for x in operands))
    if result.shape.rank != 2:
        return result
    if any(not isinstance(x, Rows) for x in operands):
        return first.with_features(result)  # a dense operand may have broadcast a single row
    return first._replace(result)


def _first(operands: Sequence[Any]) -> Rows:
    ours = [x for x in operands if isinstance(x, Rows)]
    if len({type(x) for x in ours}) > 1:
        raise TypeError(
            "operands: cannot combine a SparseTensor with a PointTensor. "
            "Use voxelize or devoxelize first."
        )
    return ours[0]


def _unary(api_func: Callable[..., tf.Tensor], x: Rows) -> Any:
    return x._replace(api_func(x.features))


def _binary(api_func: Callable[..., tf.Tensor], x: Any, y: Any) -> Any:
    subtract = _SUMS.get(inspect.unwrap(api_func))
    if subtract is not None and isinstance(x, Rows) and isinstance(y, Rows):
        leader, has_labels = _first([x, y])._leader()
        if has_labels and leader is not x:  # a sum has its first term's order
            return -y._sum([x], subtract) if subtract else y._sum([x])
        return x._sum([y], subtract)
    return lift(api_func, x, y)


def _add_n(inputs: Sequence[Any], name: str | None = None) -> Any:
    if all(isinstance(x, Rows) for x in inputs):
        return _first(inputs)._sum(inputs[1:])
    return lift(lambda *parts: tf.add_n(parts), *inputs)


def _concat(values: Sequence[Any], axis: Any, name: str = "concat") -> Any:
    if tf.get_static_value(axis) not in (1, -1):  # as when `predict` joins its batches
        return tf.concat([features(x) for x in values], axis, name)
    return lift(lambda *parts: tf.concat(parts, 1, name), *values)


def _where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    if x is None and y is None:
        return tf.where(condition.features, name=name)
    return lift(lambda *parts: tf.where(*parts, name=name), condition, x, y)


def _keeps_rows(api: Callable[..., Any], arguments: dict[str, Any]) -> bool:
    if api not in _ALONG_AXIS:
        return not any(arguments.get(flag) for flag in ("transpose_a", "adjoint_a"))
    axes = [tf.get_static_value(axis) for axis in tf.nest.flatten(arguments["axis"])]
    return len(axes) == 1 and np.size(axes[0]) == 1 and axes[0] in (1, -1)


def _on_features(api: Callable[..., Any]) -> tuple[str, Callable[..., Any]]:
    """The name of the op's first argument, and the op for when that is one of ours."""
    signature = inspect.signature(api)
    name = next(iter(signature.parameters))

    def apply(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        x = bound.arguments[name]
        if api in _SHAPES:
            return api(**{**bound.arguments, name: x.features})
        x = x._paired() if x._leader()[1] else x
        result = api(**{**bound.arguments, name: x.features})
        if not _keeps_rows(api, bound.arguments):
            return result
        return tf.nest.map_structure(lambda y: x._replace(y) if y.shape.rank == 2 else y, result)

    apply.__signature__ = signature  # type: ignore[attr-defined]
    return name, apply


def register(*types: type) -> None:
    ours: Any = Union[types]  # noqa: UP007
    dense: Any = Union[_DENSE]  # noqa: UP007
    either: Any = Union[ours, dense]  # noqa: UP007
    for_api = tf.experimental.dispatch_for_api
    for api in (*_SHAPES, *_ROW_WISE, *_ALONG_AXIS):
        argument, apply = _on_features(api)
        for_api(api, {argument: ours})(apply)
    tf.experimental.dispatch_for_unary_elementwise_apis(ours)(_unary)
    for_binary = tf.experimental.dispatch_for_binary_elementwise_apis
    for_binary(ours, either)(_binary)
    for_binary(dense, ours)(_binary)
    for_api(tf.add_n, {"inputs": list[either]})(_add_n)
    for_api(tf.concat, {"values": list[either]})(_concat)
    for_api(tf.where, {"condition": ours}, {"x": ours}, {"y": ours})(_where)
