"""The array functions as ONNX nodes. Only `onnx_file` imports this, once it has found `onnx`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper

from .arrays import Array, Arrays, Operation, Step

DOMAIN = "tf_sparseconv"
OPSETS = {"": 18, DOMAIN: 1}
_END = 2**62  # of a slice
_OPS = {"matmul": "MatMul", "maximum": "Max", "minimum": "Min"}


def element_type(dtype: tf.DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.as_numpy_dtype))


def _operator(
    op: str, dtype: tf.DType | None = None, reflected: bool = False
) -> Callable[..., Any]:
    def apply(self: "Value", other: Array) -> "Value":
        operands = [self, self.xp.value(other, self.dtype)]
        return self.xp.node(op, *operands[:: -1 if reflected else 1], dtype=dtype)

    return apply


class Value:
    """An edge of the graph."""

    __array_ufunc__ = None  # so that NumPy leaves `array + value` to us

    def __init__(self, xp: "OnnxArrays", name: str, dtype: tf.DType) -> None:
        self.xp, self.name, self.dtype = xp, name, dtype

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __mod__, __and__, __or__ = _operator("Mod"), _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less", tf.bool), _operator("LessOrEqual", tf.bool)
    __gt__, __ge__ = _operator("Greater", tf.bool), _operator("GreaterOrEqual", tf.bool)
    __eq__ = _operator("Equal", tf.bool)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __invert__(self) -> "Value":
        return self.xp.node("Not", self)

    def __neg__(self) -> "Value":
        return self.xp.node("Neg", self)

    def __floordiv__(self, other: Array) -> "Value":
        return (self - self % other) / other  # Div rounds towards zero

    def __rfloordiv__(self, other: Array) -> "Value":
        return self.xp.value(other, self.dtype) // self

    def __getitem__(self, index: Any) -> "Value":
        xp, result, axis = self.xp, self, 0
        for part in index if isinstance(index, tuple) else (index,):
            if part is None:
                result = xp.node("Unsqueeze", result, xp.vector([axis]))
            elif not isinstance(part, slice):
                result = xp.node("Gather", result, part, axis=axis)
                continue
            elif part.start is not None or part.stop is not None:
                start = 0 if part.start is None else part.start
                ends = start, _END if part.stop is None else part.stop, axis
                result = xp.node("Slice", result, *(xp.vector([each]) for each in ends))
            axis += 1
        return result


class OnnxArrays(Arrays):
    """Collects a graph's nodes. The stock ops between them stay in TensorFlow's graph for now.

    Attributes:
        lifted: The tensors of that graph that the nodes read.
        lowered: The names of its placeholders that the nodes compute.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.functions: dict[str, tuple[onnx.FunctionProto, list[tf.DType]]] = {}
        self.lifted: dict[str, tf.Tensor] = {}
        self.lowered: set[str] = set()
        self._numbers = itertools.count()

    def _fresh(self, dtype: tf.DType) -> Value:
        return Value(self, f"v{next(self._numbers)}", dtype)

    @contextlib.contextmanager
    def _apart(self) -> Iterator[list[onnx.NodeProto]]:
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def _add(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], **attrs: Any
    ) -> None:
        names = [[each.name for each in side] for side in (inputs, outputs)]
        name = f"{attrs.pop('name', op)} [{next(self._numbers)}]"
        self.nodes.append(helper.make_node(op, *names, name, **attrs))

    def node(self, op: str, *inputs: Array, dtype: tf.DType | None = None, **attrs: Any) -> Value:
        values = [self.value(each) for each in inputs]
        self._add(op, values, [result := self._fresh(dtype or values[0].dtype)], **attrs)
        return result

    def value(self, given: Array, dtype: tf.DType = tf.int64) -> Value:
        if isinstance(given, Value):
            return given
        array = given if isinstance(given, np.ndarray) else np.array(given, dtype.as_numpy_dtype)
        constant = numpy_helper.from_array(array)
        return self.node("Constant", dtype=tf.as_dtype(array.dtype), value=constant)

    def vector(self, scalars: Sequence[Array]) -> Value:
        if not any(isinstance(each, Value) for each in scalars):
            return self.value(list(scalars))
        parts = [each[None] if isinstance(each, Value) else self.value([each]) for each in scalars]
        return self.concat(parts)

    def lift(self, value: tf.Tensor | np.ndarray) -> Array:
        if isinstance(value, np.ndarray):
            result = self._fresh(tf.as_dtype(value.dtype))
            self.initializers.append(numpy_helper.from_array(value, result.name))
            return result
        if value.op.type != "Placeholder":
            self.lifted[value.name] = value
        return Value(self, value.name, value.dtype)

    def lower(self, value: Array, like: tf.Tensor) -> tf.Tensor:
        tensor = tf.compat.v1.placeholder(like.dtype, like.shape)
        self._add("Identity", [self.cast(value, like.dtype)], [self.lift(tensor)])
        self.lowered.add(tensor.name)
        return tensor

    def call(self, operation: Operation, arguments: Sequence[Array]) -> Any:
        given = [self.value(each) for each in arguments]
        name = operation.name + "Double" * any(each.dtype == tf.float64 for each in given)
        if name not in self.functions:
            with self._apart() as nodes:
                inputs = [self._fresh(each.dtype) for each in given]
                results = operation.body(self, *inputs)
                outputs = [self.node("Identity", each) for each in tf.nest.flatten(results)]
            names = [[each.name for each in side] for side in (inputs, outputs)]
            opsets = [helper.make_opsetid("", OPSETS[""])]
            function = helper.make_function(DOMAIN, name, *names, nodes, opsets)
            self.functions[name] = function, [each.dtype for each in outputs]
        outputs = [self._fresh(dtype) for dtype in self.functions[name][1]]
        self._add(name, given, outputs, domain=DOMAIN)
        return outputs if len(outputs) > 1 else outputs[0]

    def checked(self, value: Array, condition: Array, message: str) -> Array:
        """ONNX cannot assert. An index out of range fails, with an error that names the node."""
        failures = self.size(self.nonzero(self.reshape(~condition, [-1])))
        zero = self.node("Gather", [0], failures, name=message)
        shape = self.node("Shape", value, dtype=tf.int64) + zero
        return self.node("Reshape", value, shape, allowzero=1)

    def loop(
        self, count: Array, step: Step, state: Sequence[Array], first: Array | None = None
    ) -> tuple[Sequence[Array], Array]:
        carried = [*state, *([] if first is None else [self.node("SequenceConstruct", first)])]
        with self._apart() as nodes:
            inputs = [self._fresh(t) for t in (tf.int64, tf.bool, *(x.dtype for x in carried))]
            new, rows = step(inputs[0], *inputs[2 : 2 + len(state)])
            outputs = [self.node("Identity", each) for each in (inputs[1], *new)]
            if first is not None:
                outputs.append(self.node("SequenceInsert", inputs[-1], rows))

        def described(values: list[Value], scalars: int) -> list[onnx.ValueInfoProto]:
            makers = [helper.make_tensor_value_info] * (scalars + len(state))
            makers.append(helper.make_tensor_sequence_value_info)
            return [
                make(each.name, element_type(each.dtype), [] if i < scalars else None)
                for i, (make, each) in enumerate(zip(makers, values, strict=False))
            ]

        body = helper.make_graph(nodes, "step", described(inputs, 2), described(outputs, 1))
        last = [self._fresh(each.dtype) for each in carried]
        self._add("Loop", [self.value(count), self.value(True, tf.bool), *carried], last, body=body)
        if first is None:
            return last, None
        return last[:-1], self.node("ConcatFromSequence", last[-1], axis=0)

    def apply(self, function: str, *values: Array) -> Array:
        dtype = values[0].dtype
        if function == "erf" and dtype == tf.float64:  # which ONNX Runtime lacks
            return self.cast(self.apply("erf", self.cast(values[0], tf.float32)), dtype)
        op = _OPS.get(function, function.title())
        return self.node(op, *(self.value(each, dtype) for each in values))

    def reduce(self, how: str, value: Array, axis: int) -> Array:
        return self.node(f"Reduce{how.title()}", value, [axis], keepdims=0)

    def cast(self, value: Array, dtype: tf.DType) -> Array:
        if value.dtype == dtype:
            return value
        return self.node("Cast", value, dtype=dtype, to=element_type(dtype))

    def size(self, value: Array, axis: int = 0) -> Array:
        return self.node("Shape", value, dtype=tf.int64)[axis]

    def reshape(self, value: Array, sizes: Sequence[Array]) -> Array:
        return self.node("Reshape", value, self.vector(sizes), allowzero=1)

    def zeros(self, sizes: Sequence[Array], dtype: tf.DType = tf.int64) -> Array:
        zero = numpy_helper.from_array(np.zeros(1, dtype.as_numpy_dtype))
        return self.node("ConstantOfShape", self.vector(sizes), dtype=dtype, value=zero)

    def range(self, count: Array) -> Array:
        return self.node("Range", 0, count, 1)

    def transpose(self, value: Array, axes: Sequence[int]) -> Array:
        return self.node("Transpose", value, perm=axes)

    def concat(self, values: Sequence[Array], axis: int = 0) -> Array:
        return self.node("Concat", *values, axis=axis)

    def take(self, value: Array, rows: Array) -> Array:
        return self.node("Gather", value, rows)

    def where(self, condition: Array, yes: Array, no: Array) -> Array:
        dtype = next((each.dtype for each in (yes, no) if isinstance(each, Value)), tf.int64)
        choices = map(functools.partial(self.value, dtype=dtype), (yes, no))
        return self.node("Where", condition, *choices, dtype=dtype)

    def nonzero(self, mask: Array) -> Array:
        return self.reshape(self.node("NonZero", mask, dtype=tf.int64), [-1])

    def cumsum(self, vector: Array) -> Array:
        return self.node("CumSum", vector, 0)

    def argsort(self, vector: Array) -> Array:
        results = [self._fresh(vector.dtype), self._fresh(tf.int64)]
        self._add("TopK", [vector, self.size(vector)[None]], results, largest=0)
        return results[1]

    def scatter(self, places: Array, values: Array, size: Array) -> Array:
        """Not ScatterND, whose threads race where two values share a place."""
        zeros = self.zeros([size], values.dtype)
        return self.node("ScatterElements", zeros, places, values, reduction="add")
