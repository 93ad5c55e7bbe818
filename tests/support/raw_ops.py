"""Calls the raw ops with spoilt arguments. Run in a process of its own, as the fault is a crash."""

import collections
import sys

import numpy as np
import tensorflow as tf
from helpers import random_tensor
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_callbacks, op_def_library, op_def_registry

import tf_sparseconv as sc
from tf_sparseconv._library import raw
from tf_sparseconv._primitives.rowwise import gelu
from tf_sparseconv.layers._dense import Dense

OPS = sorted(name for name in dir(raw) if name.startswith("Tfsc"))
REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError, ValueError)
ODD_INTEGERS = (-1, 0, 1, 2, 3, 8, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63))
ODD_FLOATS = (0.0, -1.0, 1e30, np.inf, np.nan)


def use_every_op(rng):
    x, other = (random_tensor(rng, 4, "float32", count=20, rank=2) for _ in range(2))
    cube, kernel = sc.offsets.cube(3, 2), tf.ones([9, 4, 4])
    positions = tf.constant(rng.normal(size=(15, 2)))
    lists = x.manager.kernel_map(cube, 1, 1)
    index, element, splits = (
        lists.neighbors_index,
        lists.neighbors_kernel_index,
        lists.neighbors_row_splits,
    )
    importance = tf.ones(len(index))
    x.batch_size, x.manager.find(x.coordinates, 1), x.manager.parent_rows(1, 2)
    sc.ops.reduce_subarrays_sum(importance, splits)
    sc.ops.invert_neighbors_list(len(x.features), index, splits, importance)
    raw.tfsc_prebuild(x.manager._handle, x._batch_map().handle, convolution=True)
    with tf.GradientTape() as tape:
        sources = [x.features, kernel, positions, importance]
        tape.watch(sources)
        y = sc.layers.BatchNormalization("relu")(sc.layers.Conv2D(4, 3, groups=2)(x), training=True)
        y = (y + x) * sc.SparseTensor(x.features[::-1], x.coordinates[::-1], duplicates="sum")
        coarse = sc.nn.pool(sc.nn.prune(y + other, (y + other)[:, :1] > 0), cube, 2)
        y = sc.nn.conv_transpose(coarse, kernel, cube, 2, expand=True)
        points = sc.PointTensor(tf.ones([15, 1]), positions).devoxelize(y, "linear")
        entries = index, element, importance, splits
        results = [
            sc.nn.global_pool(points),
            sc.ops.sparse_conv(kernel, x.features, None, *entries, normalize=True),
            sc.ops.sparse_conv_transpose(kernel, None, x.features, None, None, None, *entries),
        ]
        qkv = x.with_features(gelu(sc.layers.LayerNormalization()(tf.tile(x.features, [1, 3]))))
        heads = tf.reshape(x.features, [-1, 2, 2])
        results += [
            sc.nn.serialized_attention(qkv, 2, 4, "hilbert").features,
            sc.nn.window_attention(qkv, 1, 3, 1, scale=0.5).features,
            sc.ops.segment_attention(heads, heads, heads, [0, 3, len(heads)]),
            sc.ops.segment_attention(
                heads, heads[:7], heads[:7], [0, 3, 5, len(heads)], key_row_splits=[0, 0, 2, 7]
            ),
        ]
        tape.watch(places := tf.constant(rng.random((len(x.features), 3))))
        layer = sc.layers.ContinuousConv(2, [1, 2, 3], window_function="poly6")
        results.append(layer(x.features, places, places, 0.9))
        tape.watch(boxes := tf.constant(rng.uniform(1, 2, (9, 8))))
        results += [sc.ops.box_iou(boxes, boxes[:4]), sc.ops.box_iou(boxes, boxes, aligned=True)]
        sources += [places, layer.kernel.value, boxes]
    sc.ops.farthest_points(places, 5, [0, 4, len(places)])
    sc.ops.box_nms(boxes, boxes[:, 7], 0.3, row_splits=[0, 4, 9], classes=np.arange(9) % 2)
    sc.ops.points_in_boxes(places + 1, boxes, [0, 4, len(places)], [0, 2, 9])
    sc.ops.knn_search(places, places[:7], 3, [0, 4, len(places)], [0, 2, 7], return_distances=True)
    raw.tfsc_quantized_conv(
        x.features,
        x.manager._map(cube, (1, 1), (1, 1), x.manager).handle,
        [],
        [],
        tf.ones([9, 4, 4], tf.int8),
        tf.ones(4),
        tf.ones(4),
    )
    sc.ops.serialize(x.coordinates)
    Dense(3)(x.features)
    tape.gradient(results, sources)
    sc.ops.sparse_conv_backprop_filter(kernel, x.features, None, *entries, x.features)
    sc.ops.sparse_conv_transpose_backprop_filter(
        kernel, None, x.features, None, None, *entries, x.features
    )


def valid_calls(rng):
    """For each op, a list of its inputs and attrs."""
    calls = collections.defaultdict(list)

    def record(name, inputs, attrs, outputs, *_, **__):
        if (name := tf.compat.as_str(name)) in OPS:
            attrs = dict(zip(attrs[::2], attrs[1::2], strict=True))
            calls[name].append((list(inputs), attrs, len(outputs)))

    op_callbacks.add_op_callback(record)
    use_every_op(rng)
    op_callbacks.remove_op_callback(record)
    assert sorted(calls) == OPS, set(OPS) - set(calls)
    return calls | chained_calls(calls)


def chained_calls(calls):
    """The ops that only the graph pass makes. A SavedModel can name them all the same."""
    chains = {}
    for name, vectors in (("TfscConv", 4), ("TfscQuantizedConv", 4), ("TfscBatchNorm", 0)):
        inputs, attrs, count = calls[name][0]
        output = run_eagerly(name, inputs, attrs, count)[0]
        attrs = {**attrs, "R": 1, "then_relu": True, "epsilon": 1e-3}
        attrs |= {"N": vectors} if vectors else {}
        chains[f"_{name}Chain"] = [([*inputs, *[tf.ones(4)] * vectors, output], attrs, count)]
    inputs, attrs, _ = calls["TfscConv"][0]
    chains["_TfscConvMoments"] = [([*inputs, tf.ones(4), tf.ones(4)], attrs, 3)]
    return chains


def pick(rng, options):
    return options[rng.integers(len(options))]


def spoil_tensor(rng, tensor, handles):
    if tensor.dtype == tf.variant:
        return pick(rng, handles)
    values = np.array(tensor if tensor.shape.num_elements() else tf.reshape(tensor, [0]))
    odd = pick(rng, ODD_FLOATS if tensor.dtype.is_floating else ODD_INTEGERS)
    kind = rng.integers(6)
    if kind < 2 and values.size:
        # The largest row count is within the limits, and would be honoured with 16 GB.
        odd = 100 if values.ndim == 0 and odd == 2**31 - 1 else odd
        values.flat[rng.integers(values.size)] = np.array(odd).astype(values.dtype)
        return tf.constant(values)
    shape = list(values.shape)
    if kind < 4 and shape:
        axis = rng.integers(len(shape))
        shape[axis] = max(0, pick(rng, [0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis]]))
    elif kind == 4:
        shape = pick(rng, [[], [values.size], [*shape, 1], [1, *shape], shape[1:], shape[::-1]])
    else:
        shape = pick(rng, [[0], [0, 0], [0, 2**40], [2**40, 0], [2**30, 0, 2**30], [9, 0, 2**40]])
    return tf.zeros(shape, tensor.dtype) if 0 in shape else tf.constant(np.resize(values, shape))


def spoil_attr(rng, definition, value):
    if definition.type == "list(int)":
        values = [int(each) for each in value or ()]
        place = rng.integers(len(values) + 1)
        odd = [pick(rng, ODD_INTEGERS)]
        return pick(rng, [[], values[1:], values * 2, values[:place] + odd + values[place + 1 :]])
    if definition.type == "type":
        return pick(rng, definition.allowed_values.list.type)
    strings = [*definition.allowed_values.list.s, b"other"]
    options = {"int": ODD_INTEGERS, "float": ODD_FLOATS, "bool": (False, True), "string": strings}
    return pick(rng, options[definition.type])


def spoil(rng, name, call, handles):
    inputs, attrs, definition = list(call[0]), dict(call[1]), op_def_registry.get(name)
    lengths = {argument.number_attr for argument in definition.input_arg}
    free = [attr for attr in definition.attr if attr.name not in lengths]
    for _ in range(pick(rng, [1, 1, 2, 3])):
        if free and rng.random() < 0.35:
            attr = pick(rng, free)
            attrs[attr.name] = spoil_attr(rng, attr, attrs[attr.name])
        else:
            place = rng.integers(len(inputs))
            inputs[place] = spoil_tensor(rng, inputs[place], handles)
    if not lengths - {""}:
        for place, argument in enumerate(definition.input_arg):
            if argument.type_attr:
                inputs[place] = tf.cast(inputs[place], attrs[argument.type_attr])
    return inputs, attrs


def run_eagerly(name, inputs, attrs, count):
    flat = tuple(part for pair in attrs.items() for part in pair)
    return execute.quick_execute(name.encode(), count, inputs, flat, context.context())


def inferred_shapes(name, inputs, attrs):
    definition = op_def_registry.get(name)
    with tf.Graph().as_default():
        rest = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in inputs]
        arguments = {}
        for argument in definition.input_arg:
            count = attrs[argument.number_attr] if argument.number_attr else 0
            arguments[argument.name] = [rest.pop(0) for _ in range(count)] if count else rest.pop(0)
        implied = {a.type_attr for a in definition.input_arg} | {
            a.number_attr for a in definition.input_arg
        }
        arguments |= {key: value for key, value in attrs.items() if key not in implied}
        results = op_def_library.apply_op(name, name="op", **arguments)
    return [each.shape for each in tf.nest.flatten(results)]


def check(name, inputs, attrs, count):
    """Gives the results, if any. They repeat, and have the shapes that a graph expects."""
    try:
        shapes = inferred_shapes(name, inputs, attrs)
    except (ValueError, TypeError):
        shapes = None
    try:
        results = run_eagerly(name, inputs, attrs, count)
    except REFUSALS:
        return None
    again = run_eagerly(name, inputs, attrs, count)
    for result, repeat, shape in zip(results, again, shapes, strict=True):
        assert shape.is_compatible_with(result.shape), (shape, result.shape)
        if result.dtype != tf.variant and result.shape.num_elements():
            assert np.array(result).tobytes() == np.array(repeat).tobytes()
    return results


def main(seed, turns):
    rng = np.random.default_rng(seed)
    calls = valid_calls(rng)
    inputs = [each for made in calls.values() for call in made for each in call[0]]
    handles = list({id(each): each for each in inputs if each.dtype == tf.variant}.values())
    handles += [tf.zeros_like(handles[0]), tf.stack(handles[:2]), tf.stack(handles[:2])[:0]]
    handles += [tf.raw_ops.OptionalNone()]
    outcomes = collections.Counter()
    for turn in range(turns):
        for name in sorted(calls):
            call = pick(rng, calls[name])
            inputs, attrs = spoil(rng, name, call, handles)
            print(turn, name, [each.shape for each in inputs], attrs, file=sys.stderr, flush=True)
            results = check(name, inputs, attrs, call[2])
            outcomes["refused" if results is None else "taken"] += 1
            handles += [each for each in results or () if each.dtype == tf.variant and turn < 8]
    print(outcomes["taken"], outcomes["refused"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
