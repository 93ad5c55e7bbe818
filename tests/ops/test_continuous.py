"""Continuous convolution, against Open3D's recorded results, brute force and finite differences."""

import inspect
import itertools

import numpy as np
import point_oracle
import pytest
import recorded
import tensorflow as tf
from helpers import BAD_INPUT, TOLERANCE, as_float64, assert_close, check_gradients

import tf_sparseconv as sc

RECORDED = sorted(path.stem for path in recorded.FOLDER.glob("open3d_continuous/*.npz"))
MAPPINGS = ("identity", "ball_to_cube_radial", "ball_to_cube_volume_preserving")
INTERPOLATIONS = ("linear", "linear_border", "nearest_neighbor")


def test_all_recorded_cases_are_here():
    assert len(RECORDED) == 42


@pytest.mark.parametrize("name", [name for name in RECORDED if not name.startswith("layer")])
def test_recorded(name):
    def run(case):
        op, given = getattr(sc.ops, case.params["op"]), case | case.params
        return op(**{key: given[key] for key in inspect.signature(op).parameters if key in given})

    recorded.check(recorded.Case(f"open3d_continuous/{name}"), run)


def random_lists(rng, inputs, outputs, longest=9):
    splits = np.cumsum([0, *rng.integers(0, longest, outputs)])
    return rng.integers(0, inputs, splits[-1]), rng.uniform(0.5, 2, splits[-1]), splits


def convolve(transposed, filters, x, positions, extents, lists, offset, **options):
    inputs, outputs = positions
    if not transposed:
        return sc.ops.continuous_conv(
            filters, outputs, extents, offset, inputs, x, None, *lists, **options
        )
    return sc.ops.continuous_conv_transpose(
        filters, outputs, None, extents, offset, inputs, x, None, None, None, *lists, **options
    )


@pytest.mark.parametrize("seed", range(18))
def test_random_geometry(seed):
    """With pairs beyond the extent, at the centre and on the axes, and any widths."""
    rng = np.random.default_rng(seed)
    mapping, interpolation = MAPPINGS[seed % 3], INTERPOLATIONS[seed // 3 % 3]
    transposed, aligned = map(bool, rng.integers(2, size=2))
    dtype = "float64" if interpolation == "nearest_neighbor" else rng.choice(list(TOLERANCE))
    widths, counts = rng.choice([1, 3, 16, 37, 70], 2), (30, rng.choice([1, 25, 210]))
    filters = rng.normal(size=(*rng.integers(1, 5, 3), *widths)).astype(np.float32)
    x = tf.cast(rng.normal(size=(30, widths[0])), dtype)
    positions = [rng.normal(size=(n, 3)) * (rng.random((n, 3)) < 0.6) for n in counts]
    extents = rng.uniform(2, 6, (rng.choice([1, counts[not transposed]]), rng.choice([1, 3])))
    arguments = positions, extents, random_lists(rng, *counts), rng.normal(size=3)
    options = {"align_corners": aligned, "interpolation": interpolation}
    y = convolve(transposed, filters, x, *arguments, coordinate_mapping=mapping, **options)
    expected = point_oracle.continuous_conv(
        filters, as_float64(x), *arguments, mapping, **options, transposed=transposed
    )
    assert y.dtype == dtype
    assert_close(y, expected, TOLERANCE[dtype])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS[:2])
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_gradients_of_the_geometry(rng, mapping, interpolation, transposed):
    index, importance, splits = random_lists(rng, 12, 120)
    for shape in itertools.product([1, 12 if transposed else 120], [1, 3]):

        def run(filters, x, inputs, outputs, extents, importance, offset):
            arguments = (inputs, outputs), extents, (index, importance, splits), offset
            options = {"coordinate_mapping": mapping, "interpolation": interpolation}
            return convolve(transposed, filters, x, *arguments, align_corners=False, **options)

        shapes = (2, 4, 3, 5, 3), (12, 5), (12, 3), (120, 3)
        arrays = [*(rng.normal(size=each) for each in shapes), rng.uniform(3, 6, shape)]
        check_gradients(run, [*arrays, importance, rng.normal(size=3) / 4], rng, order=1)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("traced", [False, True])
def test_gradients_of_the_importances_with_normalize(rng, interpolation, traced):
    index, importance, splits = random_lists(rng, 9, 14)
    inputs, outputs = rng.normal(size=(9, 3)), rng.normal(size=(14, 3))
    options = {"normalize": True, "interpolation": interpolation}

    def forward(filters, x, of_rows, of_pairs):
        return sc.ops.continuous_conv(
            filters, outputs, 4.0, None, inputs, x, of_rows, index, of_pairs, splits, **options
        )

    def transposed(filters, x, of_rows, of_pairs):
        inverted = sc.ops.invert_neighbors_list(9, index, splits, of_pairs)
        sums = sc.ops.reduce_subarrays_sum(inverted[2], inverted[1])
        by_input = inverted[0], sums, inverted[1]
        lists = index, of_pairs, splits
        return sc.ops.continuous_conv_transpose(
            filters, outputs, of_rows, 4.0, None, inputs, x, *by_input, *lists, **options
        )

    signature = [tf.TensorSpec([None] * rank, tf.float64) for rank in (5, 2, 1, 1)]
    for run, rows in ((forward, 9), (transposed, 14)):
        arrays = [rng.normal(size=each) for each in ((3, 3, 3, 2, 19), (9, 2), rows)]
        run = tf.function(run, signature, autograph=False) if traced else run
        check_gradients(run, [*arrays, importance], rng, order=1)


def test_a_point_at_the_centre_has_finite_gradients(rng):
    positions = tf.constant([[0.0, 0, 0], [0, 0, 0.3], [0.3, 0, 0]])
    for mapping in MAPPINGS:
        with tf.GradientTape() as tape:
            tape.watch(positions)
            lists = [0, 1, 2] * 3, None, [0, 3, 6, 9]
            arrays = rng.normal(size=(4, 4, 4, 1, 1)), tf.ones([3, 1]), (positions, positions)
            y = convolve(False, *arrays, 1.0, lists, None, coordinate_mapping=mapping)
        assert np.isfinite(tape.gradient(y, positions)).all()


def test_survey_coordinates_lose_nothing(rng):
    near, lists = rng.integers(0, 1024, (2, 20, 3)) / 1024, random_lists(rng, 20, 20)
    filters, x = rng.normal(size=(4, 4, 4, 2, 2)), tf.ones([20, 2])
    at_origin, far_away = (
        convolve(False, filters, x, near + shift, 1.0, lists, None) for shift in (0, 6_277_500)
    )
    np.testing.assert_array_equal(at_origin, far_away)


@pytest.mark.parametrize(("inputs", "outputs"), [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_no_pairs(inputs, outputs):
    shapes = (2, 2, 2, 4, 5), (inputs, 4), (inputs, 3), (outputs, 3), (1, 1), (0,)
    sources = filters, x, *positions, extents, importance = [tf.ones(each) for each in shapes]
    for transposed in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(sources)
            lists = [], importance, [0] * (outputs + 1)
            y = convolve(transposed, filters, x, positions, extents, lists, None, normalize=True)
        np.testing.assert_array_equal(y, np.zeros((outputs, 5)))
        for gradient, source in zip(tape.gradient(y, sources), sources, strict=True):
            np.testing.assert_array_equal(gradient, np.zeros(source.shape))


def test_second_order_gradients_are_refused():
    x, positions = tf.ones([1, 1]), [tf.zeros([1, 3])] * 2
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = convolve(False, tf.ones([1] * 5), x, positions, 1, ([0], None, [0, 1]), None) ** 2
        gradient = inner.gradient(y, x)
    with pytest.raises(LookupError, match="no second-order"):
        outer.gradient(gradient, x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"filters": np.ones((8, 2, 1))}, "filters: expected shape"),
        ({"filters": np.ones((2, 2, 2, 3, 1))}, "filters: has 3 input channels"),
        ({"extents": 0}, "extents: must be positive"),
        ({"extents": [1, np.inf]}, "extents: must be positive and finite, but row 1"),
        ({"extents": [1, 1, 1]}, r"extents: expected shape \[1 or 2, 1 or 3\]"),
        ({"offset": [0, 0]}, "offset: expected shape"),
        ({"inp_positions": np.zeros((5, 3))}, "inp_positions: has 5 rows"),
        ({"inp_positions": np.full((4, 3), np.nan)}, "inp_positions: must be finite"),
        ({"out_positions": np.zeros((3, 3))}, "out_positions: has 3 rows"),
        ({"inp_importance": [1.0, 2.0]}, "inp_importance: must be empty, or have a value"),
        ({"neighbors_index": [0, 4, 1]}, r"neighbors_index\[1\]: is 4"),
        ({"neighbors_importance": [1.0]}, "neighbors_importance: expected one value for each"),
        ({"neighbors_row_splits": [0, 2, 4]}, r"neighbors_row_splits\[2\]"),
        ({"interpolation": "cubic"}, "interpolation: expected one of"),
        ({"coordinate_mapping": "radial"}, "coordinate_mapping: expected one of"),
    ],
)
def test_bad_arguments(change, message):
    good = {
        "filters": np.ones((2, 2, 2, 2, 1)),
        "out_positions": np.zeros((2, 3)),
        "inp_positions": np.zeros((4, 3)),
        "inp_features": np.ones((4, 2)),
        "neighbors_index": [0, 3, 1],
        "neighbors_row_splits": [0, 2, 3],
        "extents": 1,
        "normalize": True,
    }
    good |= dict.fromkeys(["offset", "inp_importance", "neighbors_importance"])
    with pytest.raises(BAD_INPUT, match=message):
        sc.ops.continuous_conv(**good | change)
