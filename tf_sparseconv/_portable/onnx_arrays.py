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


def described(value: "Value") -> onnx.ValueInfoProto:
    axes = None if value.rank is None else [None] * value.rank
    if value.is_sequence:
        return helper.make_tensor_sequence_value_info(value.name, element_type(value.dtype), axes)
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), axes)


def _rank_of(op: str, inputs: Sequence["Value"]) -> int | None:
    """For the nodes whose rank follows from their inputs' ranks."""
    ranks = [each.rank for each in inputs if each.rank is not None]
    if op in ("Shape", "Range"):
        return 1
    if op == "Reshape" or len(ranks) < len(inputs):
        return None
    if op == "Gather":
        return sum(ranks) - 1
    if op.startswith("Reduce"):
        return ranks[0] - 1
    return ranks[0] + 1 if op == "Unsqueeze" else max(ranks)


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
    is_sequence = False  # of tensors that have this type and rank

    def __init__(self, xp: "OnnxArrays", name: str, dtype: tf.DType, rank: int | None) -> None:
        self.xp, self.name, self.dtype, self.rank = xp, name, dtype, rank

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
        declared: The values whose ranks ONNX cannot infer. Some providers need every rank.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.functions: dict[str, tuple[onnx.FunctionProto, list[Value]]] = {}
        self.lifted: dict[str, tf.Tensor] = {}
        self.lowered: set[str] = set()
        self.declared: list[Value] = []
        self._made: dict[tuple[Any, ...], Value] = {}
        self._numbers = itertools.count()

    def _fresh(self, dtype: tf.DType, rank: int | None) -> Value:
        return Value(self, f"v{next(self._numbers)}", dtype, rank)

    def _like(self, value: Value) -> Value:
        return self._fresh(value.dtype, value.rank)

    @contextlib.contextmanager
    def _apart(self) -> Iterator[tuple[list[onnx.NodeProto], list[Value]]]:
        outer = self.nodes, self.declared, self._made
        self.nodes, self.declared, self._made = [], [], {}
        try:
            yield self.nodes, self.declared
        finally:
            self.nodes, self.declared, self._made = outer

    def _add(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], **attrs: Any
    ) -> None:
        names = [[each.name for each in side] for side in (inputs, outputs)]
        name = f"{attrs.pop('name', op)} [{next(self._numbers)}]"
        self.nodes.append(helper.make_node(op, *names, name, **attrs))

    def node(
        self,
        op: str,
        *inputs: Array,
        dtype: tf.DType | None = None,
        rank: int | None = None,
        **attrs: Any,
    ) -> Value:
        """Equal nodes are made once. A runtime's time to load grows with their number."""
        values = [self.value(each) for each in inputs]
        settings = (x.SerializeToString() if k == "value" else str(x) for k, x in attrs.items())
        key = op, *(each.name for each in values), *settings
        # ONNX Runtime's optimiser can lose a Cast that has several readers.
        if key not in self._made or op == "Cast":
            rank = _rank_of(op, values) if rank is None else rank
            self._made[key] = self._fresh(dtype or values[0].dtype, rank)
            self._add(op, values, [self._made[key]], **attrs)
        return self._made[key]

    def _copied(self, value: Value) -> Value:
        """Each output of a function or a loop needs a name of its own."""
        self._add("Identity", [value], [copy := self._like(value)])
        return copy

    def value(self, given: Array, dtype: tf.DType = tf.int64) -> Value:
        if isinstance(given, Value):
            return given
        array = given if isinstance(given, np.ndarray) else np.array(given, dtype.as_numpy_dtype)
        constant = numpy_helper.from_array(array)
        return self.node(
            "Constant", dtype=tf.as_dtype(array.dtype), rank=array.ndim, value=constant
        )

    def vector(self, scalars: Sequence[Array]) -> Value:
        if not any(isinstance(each, Value) for each in scalars):
            return self.value(list(scalars))
        parts = [each[None] if isinstance(each, Value) else self.value([each]) for each in scalars]
        return self.concat(parts)

    def lift(self, value: tf.Tensor | np.ndarray) -> Array:
        if isinstance(value, np.ndarray):
            result = self._fresh(tf.as_dtype(value.dtype), value.ndim)
            self.initializers.append(numpy_helper.from_array(value, result.name))
            return result
        if value.op.type != "Placeholder":
            self.lifted[value.name] = value
        return Value(self, value.name, value.dtype, value.shape.rank)

    def lower(self, value: Array, like: tf.Tensor) -> tf.Tensor:
        tensor = tf.compat.v1.placeholder(like.dtype, like.shape)
        self._add("Identity", [self.cast(value, like.dtype)], [self.lift(tensor)])
        self.lowered.add(tensor.name)
        self.declared.append(self.lift(tensor))
        return tensor

    def call(self, operation: Operation, arguments: Sequence[Array]) -> Any:
        given = [self.value(each) for each in arguments]
        name = operation.name + "Double" * any(each.dtype == tf.float64 for each in given)
        if name not in self.functions:
            with self._apart() as (nodes, declared):
                inputs = [self._like(each) for each in given]
                outputs = list(map(self._copied, tf.nest.flatten(operation.body(self, *inputs))))
            names = [[each.name for each in side] for side in (inputs, outputs)]
            opsets = [helper.make_opsetid("", OPSETS[""])]
            function = helper.make_function(DOMAIN, name, *names, nodes, opsets)
            function.value_info.extend(map(described, declared))
            self.functions[name] = function, outputs
        outputs = [self._like(each) for each in self.functions[name][1]]
        if len(given) == 1:  # it works on each value, so it takes any rank
            outputs[0].rank = given[0].rank
        self._add(name, given, outputs, domain=DOMAIN)
        self.declared += outputs
        return outputs if len(outputs) > 1 else outputs[0]

    def checked(self, value: Array, condition: Array, message: str) -> Array:
        """ONNX cannot assert. An index out of range fails, with an error that names the node."""
        failures = self.size(self.nonzero(self.reshape(~condition, [-1])))
        zero = self.node("Gather", [0], failures, name=message)
        shape = self.node("Shape", value, dtype=tf.int64) + zero
        return self.node("Reshape", value, shape, rank=value.rank, allowzero=1)

    def loop(
        self, count: Array, step: Step, state: Sequence[Array], first: Array | None = None
    ) -> tuple[Sequence[Array], Array]:
        carried = [*state, *([] if first is None else [self.node("SequenceConstruct", first)])]
        with self._apart() as (nodes, declared):
            inputs = [self._fresh(tf.int64, 0), self._fresh(tf.bool, 0), *map(self._like, carried)]
            new, rows = step(inputs[0], *inputs[2 : 2 + len(state)])
            outputs = [self._copied(each) for each in (inputs[1], *new)]
            if first is not None:
                outputs.append(self.node("SequenceInsert", inputs[-1], rows))

        last = [self._like(each) for each in carried]
        for side in (inputs, outputs, last) if first is not None else ():
            side[-1].is_sequence = True
        starts, ends, inner = (list(map(described, each)) for each in (inputs, outputs, declared))
        body = helper.make_graph(nodes, "step", starts, ends, value_info=inner)
        self._add("Loop", [self.value(count), self.value(True, tf.bool), *carried], last, body=body)
        self.declared += last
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
        result = self.node(f"Reduce{how.title()}", value, [axis], keepdims=0)
        if how not in ("max", "min") or not value.dtype.is_floating:
            return result
        is_nan = self.cast(self.node("IsNaN", value, dtype=tf.bool), tf.float32)
        return self.where(self.reduce("sum", is_nan, axis) > 0, np.nan, result)  # ORT skips NaN

    def cast(self, value: Array, dtype: tf.DType) -> Array:
        if value.dtype == dtype:
            return value
        return self.node("Cast", value, dtype=dtype, to=element_type(dtype))

    def size(self, value: Array, axis: int = 0) -> Array:
        return self.node("Shape", value, dtype=tf.int64)[axis]

    def reshape(self, value: Array, sizes: Sequence[Array]) -> Array:
        return self.node("Reshape", value, self.vector(sizes), rank=len(sizes), allowzero=1)

    def zeros(self, sizes: Sequence[Array], dtype: tf.DType = tf.int64) -> Array:
        zero = numpy_helper.from_array(np.zeros(1, dtype.as_numpy_dtype))
        return self.node(
            "ConstantOfShape", self.vector(sizes), dtype=dtype, rank=len(sizes), value=zero
        )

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
        return self.reshape(self.node("NonZero", mask, dtype=tf.int64, rank=2), [-1])

    def cumsum(self, vector: Array) -> Array:
        return self.node("CumSum", vector, 0)

    def argsort(self, vector: Array) -> Array:
        results = [self._like(vector), self._fresh(tf.int64, 1)]
        self._add("TopK", [vector, self.size(vector)[None]], results, largest=0)
        return results[1]

    def scatter(self, places: Array, values: Array, size: Array) -> Array:
        """Not ScatterND, whose threads race where two values share a place."""
        zeros = self.zeros([size], values.dtype)
        return self.node("ScatterElements", zeros, places, values, reduction="add")
