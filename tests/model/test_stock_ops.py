"""Every op, loss and metric of Keras keeps the voxels, matches rows by voxel, or refuses."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, assert_close

import tf_sparseconv as sc

ROWS = 7
ORDER = np.array([3, 0, 6, 1, 5, 2, 4])
CELLS = np.column_stack([np.zeros(ROWS, int), np.arange(ROWS)])

# These give plain tensors, whose rows are still in their operand's order.
GIVE_PLAIN_ROWS = {
    *("argmax", "argmin", "array_split", "bincount", "convert_to_numpy", "full_like", "gammainc"),
    *("gcd", "isin", "kron", "median", "nanmedian", "nanpercentile", "nanquantile", "percentile"),
    *("quantile", "rfft", "signbit", "tile", "view", "multi_hot"),
}
if keras.__version__.startswith("3.12."):  # the last for Python 3.10
    GIVE_PLAIN_ROWS.add("logaddexp2")  # it converts its operands to plain tensors
# A matrix is no operand for these.
NOT_FOR_ROWS = {"column_stack", "dstack", "hstack", "vstack", "unravel_index", "empty_like"}


def sparse(values, order=slice(None)):
    voxels = sc.SparseTensor(np.ones((ROWS, 1)), CELLS[order])
    return voxels.with_features(values[order])


def by_voxel(result):
    values = np.array(result)
    return values[np.argsort(result.C[:, 1])] if isinstance(result, sc.SparseTensor) else values


def row_wise_calls(rng):
    """Each op that acts on each row by itself: its name, a call, operands, and the right result."""
    floats, integers = rng.uniform(0.1, 0.9, (2, ROWS, 4)), rng.integers(1, 4, (2, ROWS, 4))
    samples = [np.float32(floats), np.float32(floats[..., :3]), np.int32(integers)]
    forms = ["a", "ab", "a2", "a12", "aba"]
    for name, op in inspect.getmembers(keras.ops, inspect.isfunction):
        parameters = inspect.signature(op).parameters
        needed = [each for each in parameters.values() if each.default is each.empty]
        options = {k: v for k, v in {"axis": -1, "keepdims": True}.items() if k in parameters}
        for form in [] if name in NOT_FOR_ROWS else [f for f in forms if len(f) == len(needed)]:

            def call(a, b, op=op, form=form, options=options):
                arguments = [{"a": a, "b": b, "1": 1, "2": 2}[key] for key in form]
                return tf.nest.flatten(op(*arguments, **options))[0]

            for operands in samples:
                try:
                    right, moved = (
                        np.array(call(*map(tf.constant, each)))
                        for each in (operands, operands[:, ORDER])
                    )
                    row_wise = len(right) == ROWS and np.allclose(
                        right[ORDER], moved, equal_nan=True
                    )
                except Exception:  # these are not its operands
                    continue
                if row_wise:
                    yield name, call, operands, right
                break


@pytest.mark.filterwarnings("ignore")
def test_every_row_wise_op(rng, on_cpu):
    kept, plain = set(), set()
    for name, call, (a, b), right in row_wise_calls(rng):
        same = call(sparse(a), sparse(b))  # on two managers, but in one order
        np.testing.assert_allclose(by_voxel(same), right, atol=1e-5, err_msg=name)
        try:
            result = call(sparse(a), sparse(b, ORDER))
        except tf.errors.InvalidArgumentError as error:
            assert "sc.align(b, a)" in error.message, name
            result = call(sparse(a), sc.align(sparse(b, ORDER), sparse(a)))
        else:
            if right.ndim == 2 and right.shape[1] != ROWS:
                (kept if isinstance(result, sc.SparseTensor) else plain).add(name)
        np.testing.assert_allclose(by_voxel(result), right, atol=1e-5, err_msg=name)
    assert plain <= GIVE_PLAIN_ROWS
    assert kept >= {
        "split",
        "sum",
        "cumsum",
        "sort",
        "top_k",
        "glu",
        "log_softmax",
        "add",
        "clip",
    }
    assert len(kept) > 120


def test_split_gives_sparse_tensors(rng):
    x = sparse(rng.random((ROWS, 4)))
    for part, expected in zip(keras.ops.split(x, 2, -1), (x[:, :2], x[:, 2:]), strict=True):
        assert part.manager is x.manager
        assert_close(part, expected, 0)
    for across_rows in (tf.split(x, [3, 4])[0], tf.reduce_sum(x, 0, True), tf.reverse(x, [0])):
        assert isinstance(across_rows, tf.Tensor)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "op",
    [
        lambda a, b: keras.ops.stack([a, b]),
        lambda a, b: keras.ops.einsum("nc,nc->n", a, b),
        lambda a, b: tf.matmul(a, b, transpose_a=True),
        lambda a, b: tf.nn.softmax_cross_entropy_with_logits(a, b),
        lambda a, b: keras.layers.Dot(-1)([a, b]),
    ],
)
def test_ops_that_pair_by_position_refuse_another_order(rng, op, traced):
    a, b = np.float32(rng.random((2, ROWS, 3)))
    run = tf.function(op) if traced else op
    assert_close(run(sparse(a), sparse(b)), op(tf.constant(a), tf.constant(b)), 1e-6)
    with pytest.raises(BAD_INPUT, match="pairs rows by position"):
        run(sparse(a), sparse(b, ORDER))


def test_comparing_with_a_number_is_elementwise():
    x = sparse(np.float32(np.arange(ROWS)[:, np.newaxis] % 2))
    assert np.array(x == 1).sum() == 3 and np.array(x != 1).sum() == 4
    assert x == x and x != x.with_features(x.F) and len({x, x}) == 1


def objectives():
    others = {"Loss", "Metric", "Mean", "Sum", "MeanMetricWrapper", "CTC", "ctc"}
    for module in (keras.losses, keras.metrics):
        for name, value in inspect.getmembers(module, callable):
            takes_labels = inspect.isclass(value) or "y_true" in inspect.signature(value).parameters
            if takes_labels and name not in others:
                yield pytest.param(value, id=f"{module.__name__.split('.')[-1]}.{name}")


SETTINGS = {
    **dict.fromkeys(["recall", "precision", "specificity", "sensitivity", "q"], 0.5),
    **{"num_classes": 3, "target_class_ids": [0, 1], "k": 1, "sparse_y_pred": False},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("objective", list(objectives()))
def test_every_loss_and_metric_matches_by_voxel(rng, objective):
    name, parameters = objective.__name__.lower(), inspect.signature(objective.__init__).parameters
    is_class = inspect.isclass(objective)
    parameters = parameters if is_class else inspect.signature(objective).parameters
    settings = {key: value for key, value in SETTINGS.items() if key in parameters}
    classes = np.array([[0], [1], [2], [1], [0], [2], [1]], np.float32)
    by_index = any(word in name for word in ("sparse", "generalized", "circle"))
    labels = classes if by_index or name in ("iou", "meaniou") else np.float32(classes == [0, 1, 2])
    scores = np.float32(rng.uniform(0.1, 0.9, (ROWS, 3)))
    scores[:2] = labels[:2] if name == "accuracy" else scores[:2]

    if name == "binaryiou":
        labels, scores = labels[:, :1], scores[:, :1]

    def value(y_true, y_pred):
        if not is_class:
            return objective(y_true, y_pred, **settings)
        return objective(**settings)(y_true, y_pred, sample_weight=np.arange(1, ROWS + 1))

    expected = value(tf.constant(labels), tf.constant(scores))
    assert_close(value(sparse(labels), sparse(scores, ORDER)), expected, 1e-5)


def test_a_plain_model_matches_sparse_labels_in_a_graph():
    """With the two rows paired by position, the loss would be 2.303."""
    scores = sc.SparseTensor(np.float32([[0.9, 0.1], [0.1, 0.9]]), [[0, 0], [0, 1]])
    labels = sc.SparseTensor(np.float32([[1], [0]]), [[0, 1], [0, 0]])
    model = keras.Sequential([keras.layers.Identity()])
    metrics = [keras.metrics.MeanIoU(2, sparse_y_pred=False)]
    model.compile(loss="sparse_categorical_crossentropy", metrics=metrics, jit_compile=False)
    assert_close(model.test_on_batch(scores, labels), [-np.log(0.9), 1], 1e-6)
    with pytest.raises(BAD_INPUT, match="voxels"):
        model.test_on_batch(scores, sc.SparseTensor(labels.F, [[0, 1], [0, 2]]))
