"""A traced function with its weights as constants, and what rewriting needs to know of it."""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from .._keras.private import frozen, sublayers

_HALVES = {each.as_datatype_enum for each in (tf.float16, tf.bfloat16)}


def widened(dtype: tf.DType) -> tf.DType:
    """Runtimes have few kernels for half types on a CPU, so those become float32."""
    return tf.float32 if dtype.as_datatype_enum in _HALVES else dtype


def _in_full_precision(graph: tf.Graph) -> tf.Graph:
    if all(widened(x.dtype) == x.dtype for op in graph.get_operations() for x in op.outputs):
        return graph
    definition, wide = graph.as_graph_def(), tf.float32.as_datatype_enum
    functions = definition.library.function
    for node in (*definition.node, *(node for each in functions for node in each.node_def)):
        for value in node.attr.values():
            if value.type in _HALVES:
                value.type = wide
            elif value.tensor.dtype in _HALVES:
                array = tf.make_ndarray(value.tensor).astype(np.float32)
                value.tensor.CopyFrom(tf.make_tensor_proto(array))
            elif _HALVES & set(value.list.type):
                value.list.type[:] = [wide if x in _HALVES else x for x in value.list.type]
    for argument in (
        x for f in functions for x in (*f.signature.input_arg, *f.signature.output_arg)
    ):
        argument.type = wide if argument.type in _HALVES else argument.type
    with tf.Graph().as_default() as copy:
        tf.graph_util.import_graph_def(definition, name="")
    return copy


class Frozen:
    """It has no half types.

    Attributes:
        ops: Those that the outputs need, each after its inputs.
        outputs: In the structure that the function gives, with the features of our tensors.
    """

    def __init__(
        self, model: keras.Model, function: Callable[..., Any], signature: Sequence[Any]
    ) -> None:
        traced = tf.function(function, autograph=True).get_concrete_function(*signature)
        flat = frozen(traced)
        self.graph, self._model = _in_full_precision(flat.graph), model
        self.inputs, outputs = (
            [self.graph.get_tensor_by_name(x.name) for x in each]
            for each in (flat.inputs, flat.outputs)
        )
        self.outputs = tf.nest.pack_sequence_as(traced.structured_outputs, outputs)
        self.ops = list(_in_order(each.op for each in outputs))
        read = [x for op in self.ops if not _only_passes_on(op) for x in op.inputs]
        self._readers = collections.Counter(source_of(x).name for x in (*read, *outputs))

    def has_one_reader(self, tensor: tf.Tensor) -> bool:
        return self._readers[source_of(tensor).name] == 1

    @functools.cached_property
    def constants(self) -> dict[str, np.ndarray]:
        """Of our ops' inputs, those that no input of the model affects."""
        fixed: set[tf.Operation] = set()
        for op in self.ops:
            is_pure = not (op.op_def.is_stateful or op.type == "Placeholder" or is_ours(op))
            if is_pure and all(each.op in fixed for each in op.inputs):
                fixed.add(op)
        wanted = {x.name: x for op in filter(is_ours, self.ops) for x in op.inputs if x.op in fixed}
        values = {name: tf.get_static_value(x) for name, x in wanted.items()}
        if rest := {name: wanted[name] for name in wanted if values[name] is None}:
            graph, options = self.graph.as_graph_def(), tf.compat.v1.ConfigProto()
            options.graph_options.rewrite_options.disable_meta_optimizer = True
            for node in graph.node:  # or the checks that they wait for would ask for the inputs
                node.input[:] = [name for name in node.input if not name.startswith("^")]
            with tf.Graph().as_default(), tf.compat.v1.Session(config=options) as session:
                tf.graph_util.import_graph_def(graph, name="")
                values |= session.run({name: name for name in rest})
        return {name: np.asarray(value) for name, value in values.items()}

    def functions_of(self, op: tf.Operation) -> Iterator[Any]:
        """The nodes in the branches or the loop that an op runs, at any depth."""
        pending, library = [op.node_def], self._library
        for node in pending:
            for value in node.attr.values():
                for each in (value.func, *value.list.func):
                    pending += library[each.name].node_def if each.name else []
        yield from pending[1:]

    @functools.cached_property
    def _library(self) -> dict[str, Any]:
        return {each.signature.name: each for each in self.graph.as_graph_def().library.function}

    def import_functions(self) -> None:
        """Into the current graph, for stock ops that run them."""
        graph = tf.compat.v1.GraphDef()
        for each in self._library.values():
            if not any(node.op.startswith("Tfsc") for node in each.node_def):
                graph.library.function.append(each)
        tf.graph_util.import_graph_def(graph)

    def refuse(self, node_name: str, reason: str) -> NoReturn:
        """Keras names each op after the layers that made it."""
        names = {each.name for each in (self._model, *sublayers(self._model, recursive=True))}
        scopes = [(each, re.sub(r"_\d+$", "", each)) for each in node_name.split("/")[:-1]]
        found = [next((x for x in each[::-1] if x in names), None) for each in scopes]
        layer = "/".join([name for name in found if name][1:]) or self._model.name
        raise ValueError(f"model: the layer {layer!r} cannot be exported in this form: {reason}.")


def is_ours(op: tf.Operation) -> bool:
    return op.type.startswith("Tfsc")


def _only_passes_on(op: tf.Operation) -> bool:
    return op.type in ("Identity", "StopGradient") and not op.control_inputs


def source_of(tensor: tf.Tensor) -> tf.Tensor:
    while _only_passes_on(tensor.op):
        tensor = tensor.op.inputs[0]
    return tensor


def _in_order(last: Iterator[tf.Operation]) -> Iterator[tf.Operation]:
    """Without recursion, since a network is deeper than Python's stack."""
    pending, seen = [(op, False) for op in last], set()
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            yield op
        elif op not in seen:
            seen.add(op)
            earlier = [*(each.op for each in op.inputs), *op.control_inputs]
            pending += [(op, True), *((each, False) for each in reversed(earlier))]
