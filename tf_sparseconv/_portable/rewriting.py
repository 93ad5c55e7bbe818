"""Copies a frozen graph into the current one, with our ops replaced by their portable forms."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .arrays import Array, Arrays
from .frozen import Frozen, is_ours

Rule = Callable[["Rewriter", tf.Operation], Any]


@dataclasses.dataclass(frozen=True)
class Computed:
    """A portable form's result. It goes back to TensorFlow's graph only if a stock op reads it."""

    value: Array


class Deferred:
    """A step that is not computed yet, since later ones may still join it."""

    def compute(self) -> Array:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class _Check:
    condition: tf.Tensor
    message: str


class Rewriter:
    """A rule gives a value for each of an op's outputs, or None to have the op copied as it is."""

    def __init__(self, frozen: Frozen, xp: Arrays, rules: Mapping[str, Rule]) -> None:
        self.frozen, self.xp, self._rules = frozen, xp, rules
        self._values: dict[str, Any] = {}
        self._lowered: dict[int, tuple[Any, tf.Tensor]] = {}
        self._waits: dict[tf.Operation, list[_Check]] = {}
        self._unmet: list[_Check] = []

    def run(self, inputs: Sequence[tf.Tensor]) -> Any:
        self._values = {old.name: new for old, new in zip(self.frozen.inputs, inputs, strict=True)}
        self.frozen.import_functions()
        for op in self.frozen.ops:
            if op.type != "Placeholder":
                results = self._rewrite(op)
                self._values |= {
                    old.name: new for old, new in zip(op.outputs, results, strict=False)
                }

        def finished(output: tf.Tensor) -> tf.Tensor:
            return self.xp.lower(self._after(self._unmet, self.array(output)), output)

        return tf.nest.map_structure(finished, self.frozen.outputs)

    def get(self, tensor: tf.Tensor) -> Any:
        """A tensor, a NumPy array, a handle's stand-in, `Computed` or `Deferred`."""
        return self._values[tensor.name]

    def constant(self, tensor: tf.Tensor) -> np.ndarray | None:
        value = self.frozen.constants.get(tensor.name, self.get(tensor))
        return value if isinstance(value, np.ndarray) else None

    def array(self, tensor: tf.Tensor) -> Array:
        value = self.get(tensor)
        if (constant := self.constant(tensor)) is not None:
            return self.xp.lift(constant)
        if isinstance(value, Deferred):
            return value.compute()
        if isinstance(value, Computed):
            return self.xp.cast(value.value, tensor.dtype)
        return self.xp.lift(value)

    def integers(self, tensor: tf.Tensor) -> Array:
        return self.xp.cast(self.array(tensor), tf.int64)

    def tensor(self, tensor: tf.Tensor) -> tf.Tensor:
        value = self.get(tensor)
        if tf.is_tensor(value):
            return value
        if id(value) not in self._lowered:
            is_constant = isinstance(value, np.ndarray)
            new = tf.constant(value) if is_constant else self.xp.lower(self.array(tensor), tensor)
            self._lowered[id(value)] = value, new
        return self._lowered[id(value)][1]

    def _rewrite(self, op: tf.Operation) -> Sequence[Any]:
        waits = [check for each in op.control_inputs for check in self._waits.get(each, ())]
        if check := self._as_check(op):
            self._waits[op] = [*waits, check]
            self._unmet.append(check)
            return [None] * len(op.outputs)
        if op.type == "NoOp" or (op.type == "Identity" and self.get(op.inputs[0]) is None):
            self._waits[op] = [*waits, *(x for i in op.inputs for x in self._waits[i.op])]
            return [None]
        if op.type in ("Identity", "StopGradient"):
            return [self._passed_on(op.inputs[0], waits)]
        if op.type == "Const":
            return [tf.make_ndarray(op.get_attr("value"))]
        if op.type in self._rules and (results := self._rules[op.type](self, op)) is not None:
            return results
        if is_ours(op):
            self.frozen.refuse(op.name, f"its op {op.type} has no portable form")
        return self._copy(op)

    def _as_check(self, op: tf.Operation) -> _Check | None:
        """TensorFlow puts an Assert that prints numbers within an If."""
        if op.type != "Assert" and not (op.type == "If" and op.name.endswith("AssertGuard")):
            return None
        nodes = [*(each.op.node_def for each in op.inputs[1:]), *self.frozen.functions_of(op)]
        texts = (
            text
            for node in nodes
            if node.op == "Const"
            for text in node.attr["value"].tensor.string_val
        )
        return _Check(op.inputs[0], next(filter(None, texts), op.name.encode()).decode())

    def _passed_on(self, tensor: tf.Tensor, waits: list[_Check]) -> Any:
        """Neither target keeps control edges, so a check becomes a step in the flow of data."""
        waits = [check for check in self._unmet if check in waits]
        if not waits or tensor.dtype == tf.variant:
            return self.get(tensor)
        self._unmet = [check for check in self._unmet if check not in waits]
        return Computed(self._after(waits, self.array(tensor)))

    def _after(self, checks: Sequence[_Check], value: Array) -> Array:
        for check in checks:
            value = self.xp.checked(value, self.array(check.condition), check.message)
        return value

    def _copy(self, op: tf.Operation) -> Sequence[tf.Tensor]:
        inner = [node.op for node in self.frozen.functions_of(op)]
        takes_handle = any(
            x.dtype == tf.variant and not tf.is_tensor(self.get(x)) for x in op.inputs
        )
        if takes_handle or any(each.startswith("Tfsc") for each in inner):
            self.frozen.refuse(op.name, "it has sparse tensors within tf.cond or tf.while_loop")
        if "PyFunc" in op.type or any(
            each.dtype == tf.resource for each in (*op.inputs, *op.outputs)
        ):
            self.frozen.refuse(op.name, f"its op {op.type} needs Python, or keeps a state")
        attrs = {key: value for key, value in op.node_def.attr.items() if not key.startswith("_")}
        inputs = [self.tensor(each) for each in op.inputs]
        graph = tf.compat.v1.get_default_graph()
        new = graph.create_op(op.type, inputs, attrs=attrs, name=op.name)
        for old, each in zip(op.outputs, new.outputs, strict=True):
            each.set_shape(old.shape)
        return new.outputs
