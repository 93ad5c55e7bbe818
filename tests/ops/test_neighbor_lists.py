"""The ops in `sc.ops`, and Open3D's two layers."""

import numpy as np
import oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, TOLERANCE, as_float64, assert_close, check_gradients, run_python

import tf_sparseconv as sc

OPS = [
    "sparse_conv",
    "sparse_conv_transpose",
    "sparse_conv_backprop_filter",
    "sparse_conv_transpose_backprop_filter",
]


def random_arguments(rng, op, inputs=9, outputs=7, channels=(3, 4), longest=6):
    """Rows may be empty, and may repeat an input or a kernel element."""
    lengths = rng.integers(0, longest, outputs)
    index = rng.integers(0, inputs, lengths.sum())
    arguments = {
        "filters": rng.normal(size=(2, 3, *channels)),
        "inp_features": rng.normal(size=(inputs, channels[0])),
        "neighbors_index": index,
        "neighbors_kernel_index": rng.integers(0, 6, len(index)).astype(np.uint8),
        "neighbors_importance": rng.uniform(0.5, 2, len(index)),
        "neighbors_row_splits": np.r_[0, np.cumsum(lengths)],
    }
    if "transpose" in op:
        arguments["out_importance"] = rng.normal(size=outputs)
        arguments["inp_neighbors_importance_sum"] = rng.uniform(0.5, 2, inputs)
        arguments["inp_neighbors_row_splits"] = np.r_[
            0, np.cumsum(np.bincount(index, None, inputs))
        ]
    else:
        arguments["inp_importance"] = rng.normal(size=inputs)
    if "backprop" in op:
        arguments["out_features_gradient"] = rng.normal(size=(outputs, channels[1]))
    elif "transpose" in op:
        arguments["inp_neighbors_index"] = np.repeat(np.arange(outputs), lengths)[np.argsort(index)]
    return arguments


def floats_of(arguments, op):
    names = [name for name, value in arguments.items() if np.asarray(value).dtype.kind == "f"]
    return [name for name in names if name != "filters" or "backprop" not in op]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("types", [("int32", "uint8"), ("int64", "int16"), ("int32", "int32")])
def test_brute_force_in_all_float_types(rng, dtype, types):
    a = random_arguments(rng, "sparse_conv", 300, 700, (13, 33))
    a |= {name: tf.cast(a[name], dtype) for name in floats_of(a, "")}
    for name, index_type in zip(["neighbors_index", "neighbors_kernel_index"], types, strict=True):
        a[name] = a[name].astype(index_type)
    splits, weights = a["neighbors_row_splits"], as_float64(a["neighbors_importance"])
    sums = np.array([part.sum() or 1 for part in np.split(weights, splits[1:-1])])
    expected = oracle.list_conv(
        as_float64(a["filters"]),
        as_float64(a["inp_features"]),
        a["neighbors_index"],
        a["neighbors_kernel_index"],
        splits,
        as_float64(a["inp_importance"]),
        weights,
        1 / sums,
    )
    y = sc.ops.sparse_conv(**a, normalize=True)
    assert y.dtype == dtype
    assert_close(y, expected, TOLERANCE[dtype])
    assert_close(sc.ops.sparse_conv(**a, normalize=True, output_type="float64"), expected)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_gradients_of_every_float_input(rng, op, normalize, weighted):
    arguments = random_arguments(rng, op)
    if not weighted:
        arguments |= {name: None for name in arguments if "importance" in name}
    names = floats_of(arguments, op)
    if not normalize and "inp_neighbors_importance_sum" in names:
        names.remove("inp_neighbors_importance_sum")

    def function(*values):
        changed = dict(zip(names, values, strict=True))
        return getattr(sc.ops, op)(**{**arguments, **changed}, normalize=normalize)

    check_gradients(function, [arguments[name] for name in names], rng)


def test_learning_the_transposes_divisors_through_the_helpers(rng):
    a = random_arguments(rng, "sparse_conv_transpose")

    def function(weights):
        inverted = sc.ops.invert_neighbors_list(
            9, a["neighbors_index"], a["neighbors_row_splits"], weights
        )
        sums = sc.ops.reduce_subarrays_sum(
            inverted.neighbors_attributes, inverted.neighbors_row_splits
        )
        changed = {"neighbors_importance": weights, "inp_neighbors_importance_sum": sums}
        return sc.ops.sparse_conv_transpose(**{**a, **changed}, normalize=True)

    check_gradients(function, [a["neighbors_importance"]], rng)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("emptied", [False, True])
def test_gradients_when_sizes_are_known_only_at_run_time(rng, op, emptied):
    arguments = random_arguments(rng, op)
    if emptied:
        arguments |= {name: np.zeros(0) for name in arguments if "importance" in name}
    arguments, names = tf.nest.map_structure(tf.constant, arguments), floats_of(arguments, op)

    def gradients(arguments):
        sources, zero = [arguments[name] for name in names], tf.UnconnectedGradients.ZERO
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                y = tf.sin(getattr(sc.ops, op)(**arguments, normalize=True))
            first = inner.gradient(y, sources, unconnected_gradients=zero)
            norm = tf.add_n([tf.reduce_sum(tf.square(each)) for each in first])
        return [*first, *outer.gradient(norm, sources, unconnected_gradients=zero)]

    signature = {k: tf.TensorSpec([None] * v.ndim, v.dtype) for k, v in arguments.items()}
    traced = tf.function(gradients, input_signature=[signature], autograph=False)
    for actual, expected in zip(traced(arguments), gradients(arguments), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("op", OPS)
def test_scratch_bound_never_changes_the_bits(rng, op):
    arguments = random_arguments(rng, op, 5000, 30000, (8, 8))
    results = {
        getattr(sc.ops, op)(**arguments, max_temp_mem_MB=bound).numpy().tobytes()
        for bound in (0, 1, 64)
    }
    assert len(results) == 1


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("neighbors_index", 3, 9, r"neighbors_index\[3\]: is 9"),
        ("neighbors_index", 0, -1, r"neighbors_index\[0\]: is -1"),
        ("neighbors_index", 2, 2**32, r"neighbors_index\[2\]: is 4294967296"),
        ("neighbors_kernel_index", 5, 6, r"neighbors_kernel_index\[5\]: is 6"),
        ("neighbors_row_splits", 0, 1, r"neighbors_row_splits\[0\]: is 1"),
        ("neighbors_row_splits", 2, -4, r"neighbors_row_splits\[2\]: is -4"),
        ("neighbors_row_splits", 7, 999, r"neighbors_row_splits\[7\]: is 999"),
    ],
)
def test_bad_indices(rng, op, name, position, value, message):
    arguments = random_arguments(rng, op)
    arguments[name][position] = value
    with pytest.raises(BAD_INPUT, match=message):
        getattr(sc.ops, op)(**arguments)


@pytest.mark.parametrize("op", OPS)
def test_bad_sizes(rng, op):
    arguments = random_arguments(rng, op)
    unread = {"inp_neighbors_index", "inp_neighbors_row_splits", "filters", "neighbors_index"}
    for name in arguments.keys() - unread - {"inp_features"}:
        with pytest.raises(BAD_INPUT, match=name):
            getattr(sc.ops, op)(**{**arguments, name: arguments[name][1:]}, normalize=True)
    with pytest.raises(BAD_INPUT, match="filters: expected shape"):
        getattr(sc.ops, op)(**{**arguments, "filters": np.ones((6, 2, 4))})
    if "transpose" in op:
        arguments["inp_neighbors_row_splits"][1] = -1
        with pytest.raises(BAD_INPUT, match=r"inp_neighbors_row_splits\[1\]"):
            getattr(sc.ops, op)(**{**arguments, "neighbors_importance": None}, normalize=True)


def test_inversion_is_stable_and_checked():
    index, splits = np.array([2, 0, 2, 2, 0]), [0, 3, 3, 5]
    result = sc.ops.invert_neighbors_list(4, index, splits, [10, 11, 12, 13, 14])
    assert result._fields == ("neighbors_index", "neighbors_row_splits", "neighbors_attributes")
    assert [part.numpy().tolist() for part in result] == [
        [0, 2, 0, 0, 2],
        [0, 2, 2, 5, 5],
        [11, 14, 10, 12, 13],
    ]
    assert result.neighbors_index.dtype == tf.int64
    for arguments, message in [
        ((2, index, splits, None), r"inp_neighbors_index\[0\]: is 2"),
        ((-1, index, splits, None), "num_points"),
        ((4, index, [0, 4], None), r"inp_neighbors_row_splits\[1\]"),
        ((4, index, splits, [1.0]), "inp_neighbors_attributes"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            sc.ops.invert_neighbors_list(*arguments)


@pytest.mark.parametrize("dtype", [*TOLERANCE, "int32", "int64"])
def test_subarray_sums(dtype):
    sums = sc.ops.reduce_subarrays_sum(tf.cast([1, -2, 3, 4], dtype), [0, 2, 2, 4])
    assert (sums.dtype, as_float64(sums).tolist()) == (dtype, [-1, 0, 7])
    with pytest.raises(BAD_INPUT, match=r"row_splits\[1\]: is 5"):
        sc.ops.reduce_subarrays_sum(tf.zeros(4, dtype), [0, 5])


def test_shape_functions_and_saved_model(rng, tmp_path):
    arguments = {op: tf.nest.map_structure(tf.constant, random_arguments(rng, op)) for op in OPS}

    def everything(arguments):
        a = arguments["sparse_conv"]
        lists = a["neighbors_index"], a["neighbors_row_splits"], a["neighbors_importance"]
        return [
            *(getattr(sc.ops, op)(**arguments[op], normalize=True) for op in OPS),
            *sc.ops.invert_neighbors_list(9, *lists),
            sc.ops.reduce_subarrays_sum(lists[2], lists[1]),
        ]

    module, expected = tf.Module(), everything(arguments)
    module.run = tf.function(everything)
    module.inputs = tf.nest.map_structure(tf.Variable, arguments)
    inferred = module.run.get_concrete_function(arguments).structured_outputs
    assert [each.shape for each in inferred] == [each.shape for each in expected]
    tf.saved_model.save(module, str(tmp_path))
    code = """
        import sys, numpy as np, tensorflow as tf, tf_sparseconv
        module = tf.saved_model.load(sys.argv[1])
        results = module.run(tf.nest.map_structure(tf.convert_to_tensor, module.inputs))
        np.savez(sys.argv[1] + "/results.npz", *results)
    """
    run_python(code, tmp_path)
    for actual, wanted in zip(np.load(tmp_path / "results.npz").values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("offset", [None, (0.5, -0.5, 0.5)])
def test_open3d_layers_on_repeated_positions_and_a_shifted_grid(rng, transposed, offset):
    inputs, outputs = rng.integers(-2, 2, (2, 40, 3))
    features, importance = rng.normal(size=(40, 3)), rng.normal(size=40)
    kind = sc.layers.SparseConvTranspose if transposed else sc.layers.SparseConv
    layer = kind(2, [2, 2, 2], normalize=True, offset=offset, use_bias=False, dtype="float64")
    y = layer(features, (inputs + 0.2) * 0.3, (outputs + 0.2) * 0.3, 0.3, importance)

    gaps = (inputs[None] - outputs[:, None]) * (-1 if transposed else 1)
    elements = (gaps + np.add(offset or -0.5, 0.5)).astype(int)
    linked = ((elements >= 0) & (elements < 2)).all(axis=2)
    scale = linked / np.maximum(linked.sum(axis=int(not transposed), keepdims=True), 1)
    scale *= importance[:, None] if transposed else importance
    matrices = layer.kernel.numpy()[tuple(np.moveaxis(elements.clip(0, 1), 2, 0)[::-1])]
    assert_close(y, np.einsum("oi,ic,oicf->of", scale, features, matrices))


@pytest.mark.parametrize("kind", [sc.layers.SparseConv, sc.layers.SparseConvTranspose])
def test_open3d_layers_take_ragged_batches_and_refuse_strays(rng, kind):
    layer = kind(2, [3, 3, 3])
    features, positions = tf.random.normal([20, 3]), np.float32(rng.integers(0, 3, (20, 3)) + 0.5)
    rows, places = (tf.RaggedTensor.from_row_lengths(v, [8, 12]) for v in (features, positions))
    y = layer(rows, places, places, voxel_size=1.0)
    assert_close(y[1], layer(features[8:], positions[8:], positions[8:], 1.0), 0)
    for stray in (0.3, np.nan):
        moved = positions + np.float32(np.where(np.arange(20) == 7, stray, 0))[:, None]
        with pytest.raises(BAD_INPUT, match="(?s)inp_positions: must lie on the voxel grid.*7"):
            layer(features, moved, positions, 1.0)
        with pytest.raises(BAD_INPUT, match="out_positions: must lie on the voxel grid"):
            layer(features, positions, moved, 1.0)
