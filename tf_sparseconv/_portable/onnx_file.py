"""An ONNX file. tf2onnx converts the stock ops, and our nodes are put in between them."""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import tensorflow as tf
from onnx import helper
from tf2onnx.tfonnx import process_tf_graph

from . import onnx_stock, rules
from .frozen import Frozen, widened
from .onnx_arrays import DOMAIN, OPSETS, OnnxArrays, described, element_type
from .rewriting import Rewriter

_IR_VERSION = 10  # the first in which a function can declare the ranks of its values


def write(frozen: Frozen, signature: Sequence[Any], path: Path) -> None:
    xp, specs = OnnxArrays(), tf.nest.flatten(signature)
    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(widened(each.dtype), each.shape) for each in specs]
        outputs = Rewriter(frozen, xp, rules.RULES | onnx_stock.RULES).run(inputs)
    stock = _converted(frozen, graph, [*(x.name for x in inputs), *xp.lowered], list(xp.lifted))

    given = signature[0] if len(signature) == 1 else signature
    inputs_by_name = dict(zip(_names(given, "input"), inputs, strict=True))
    names = [f"{x}_output" if x in inputs_by_name else x for x in _names(outputs, "output")]
    outputs_by_name = dict(zip(names, tf.nest.flatten(outputs), strict=True))
    nodes = [*stock.node, *xp.nodes]
    nodes += [helper.make_node("Identity", [name], [x.name]) for name, x in inputs_by_name.items()]
    nodes += [helper.make_node("Identity", [x.name], [name]) for name, x in outputs_by_name.items()]
    nodes = _needed(nodes, names)
    read = {name for node in nodes for name in _read_by(node)}
    weights = [each for each in (*stock.initializer, *xp.initializers) if each.name in read]
    ends = map(_described, (inputs_by_name, outputs_by_name))
    made = {name for node in nodes for name in node.output}
    declared = list({x.name: described(x) for x in xp.declared if x.name in made}.values())
    model = helper.make_model(
        helper.make_graph(nodes, "model", *ends, weights, value_info=declared),
        functions=[function for function, _ in xp.functions.values()],
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name=DOMAIN,
    )
    if model.ByteSize() >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError("model: is larger than the 2 GB that one ONNX file can hold.")
    path.write_bytes(model.SerializeToString())
    _refuse_unless_it_loads(frozen, path, [node.name for node in stock.node])


def _converted(
    frozen: Frozen, graph: tf.Graph, inputs: list[str], outputs: list[str]
) -> onnx.GraphProto:
    """tf2onnx leaves an op that it cannot convert as it is."""
    if not outputs:
        return onnx.GraphProto()
    options = {"input_names": inputs, "output_names": outputs, "opset": OPSETS[""]}
    draft = process_tf_graph(graph, continue_on_error=True, **options)
    _make_axes_constant(draft)
    converted = draft.make_graph("")
    for node in converted.node:
        if not onnx.defs.has(node.op_type, OPSETS[""], node.domain):
            frozen.refuse(node.name, f"its op {node.op_type} has no ONNX form")
    return converted


def _make_axes_constant(draft: Any) -> None:
    """tf2onnx casts or reshapes a node's axes, which hides the rank of its result."""
    kinds = ("Reduce", "Squeeze", "Unsqueeze")
    for node in [x for x in draft.get_nodes() if x.type.startswith(kinds) and x.input[1:]]:
        source = node.inputs[1]
        while source.type in ("Cast", "Reshape", "Unsqueeze"):
            source = source.inputs[0]
        if source.is_const():
            values = source.get_tensor_value(as_list=False).astype("int64").ravel()
            axes = draft.make_const(f"{node.name}/axes", values)
            draft.replace_input(node, node.input[1], axes.output[0], 1)


def _names(structure: Any, default: str) -> Iterator[str]:
    if isinstance(structure, Mapping):
        for key in sorted(structure):  # as tf.nest has them
            yield from _names(
                structure[key], key if default in ("input", "output") else f"{default}_{key}"
            )
    elif isinstance(structure, list | tuple):
        for i, each in enumerate(structure):
            yield from _names(each, f"{default}_{i}")
    else:
        is_named = isinstance(structure, tf.TensorSpec) and re.fullmatch(r"input(_\d+)*", default)
        yield (is_named and structure.name) or default


def _described(tensors: Mapping[str, tf.Tensor]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            element_type(x.dtype),
            [f"{name}_{axis}" if size is None else size for axis, size in enumerate(x.shape)],
        )
        for name, x in tensors.items()
    ]


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for inner in (each for attribute in node.attribute for each in attribute.g.node):
        yield from _read_by(inner)


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Those that the outputs depend on, each after its inputs. A runtime would run them all."""
    makers = {name: i for i, node in enumerate(nodes) for name in node.output}
    earlier: dict[int, list[int]] = {}
    pending = [makers[name] for name in outputs]
    while pending:
        if (i := pending.pop()) not in earlier:
            earlier[i] = [makers[name] for name in _read_by(nodes[i]) if name in makers]
            pending += earlier[i]
    return [nodes[i] for i in graphlib.TopologicalSorter(earlier).static_order()]


def _refuse_unless_it_loads(frozen: Frozen, path: Path, stock_names: Sequence[str]) -> None:
    """ONNX defines many pairs of an op and a type that ONNX Runtime has no kernel for."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower class
        named = max((name for name in stock_names if name in str(error)), key=len, default="")
        frozen.refuse(named, f"ONNX Runtime rejects it: {str(error).rstrip('.')}")
