"""Neighbour search, against Open3D's recorded results and against brute force."""

import json

import numpy as np
import point_oracle
import pytest
import tensorflow as tf
from helpers import BAD_INPUT, ROOT, assert_close, check_gradients, too_large_to_emulate
from numpy.testing import assert_array_equal

import tf_sparseconv as sc

RECORDED = sorted((ROOT / "tests/reference/open3d_search").glob("*.npz"))
OPTIONS = ("metric", "ignore_query_point", "return_distances", "index_dtype", "normalize_distances")


def test_all_recorded_cases_are_here():
    assert len(RECORDED) == 40


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_recorded(path):
    case = dict(np.load(path))
    params = json.loads(str(case["params"]))
    index, splits, distances = getattr(sc.ops, params["op"])(
        case["points"],
        case["queries"],
        params.get("k", case.get("radius", case.get("radii"))),
        case["points_row_splits"],
        case["queries_row_splits"],
        **{key: params[key] for key in OPTIONS if key in params},
    )
    assert_array_equal(splits, case["neighbors_row_splits"])
    assert index.dtype == params["index_dtype"] and distances.dtype == params["dtype"]
    rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
    ours, theirs = (np.lexsort([each, rows]) for each in (index, case["neighbors_index"]))
    assert_array_equal(index.numpy()[ours], case["neighbors_index"][theirs])
    if params["return_distances"]:
        assert_close(distances.numpy()[ours], case["neighbors_distance"][theirs], 2e-6)
    else:
        assert distances.shape == (0,)


@pytest.mark.parametrize("seed", range(36))
def test_random_geometry(seed):
    """Every index and every distance, to the bit and in the stated order."""
    rng = np.random.default_rng(seed)
    dtype, metric = ("float32", "float64")[seed % 2], ("L1", "L2", "Linf")[seed % 3]
    points = point_oracle.awkward_cloud(rng, rng.choice([3, 70, 900]), dtype)
    queries = points if seed % 5 < 2 else point_oracle.awkward_cloud(rng, 150, dtype)
    items, ignore = rng.choice([1, 1, 4]), bool(rng.integers(2))
    splits = [point_oracle.random_splits(rng, len(each), items) for each in (points, queries)]
    if queries is points and seed % 5:
        splits[1] = splits[0]
    radii = rng.choice([0, 1e-4, 0.25, 0.5, 3, np.inf], len(queries))
    for search, name, value in [
        (sc.ops.fixed_radius_search, "radii", radii[0]),
        (sc.ops.fixed_radius_search, "radii", 0.25),
        (sc.ops.radius_search, "radii", radii),
        (sc.ops.knn_search, "k", rng.choice([1, 7, 16, 128, 129, 1000])),
    ]:
        options = {"metric": metric, "ignore_query_point": ignore, "return_distances": True}
        found = search(points, queries, value, *splits, **options)
        expected = point_oracle.search(points, queries, splits, metric, ignore, **{name: value})
        for actual, wanted in zip(found, expected, strict=True):
            assert_array_equal(actual, wanted)


def test_survey_coordinates_lose_nothing(rng):
    near = rng.integers(0, 2000, (400, 3)) / 1024
    far = near + np.array([770_500, 6_277_500, 2048])
    for search, size in ((sc.ops.fixed_radius_search, 0.3), (sc.ops.knn_search, 5)):
        wanted = search(near, near[:90], size, return_distances=True)
        for points in (far, far.tolist()):
            found = search(points, points[:90], size, return_distances=True)
            for actual, expected in zip(found, wanted, strict=True):
                assert_array_equal(actual, expected)


@too_large_to_emulate
def test_awkward_clouds_are_not_quadratic(rng):
    """Were they, each of these would take from minutes to hours."""
    count = 400_000
    same = np.ones((count, 3), np.float32)
    assert not len(sc.ops.fixed_radius_search(same, same, 1.0, ignore_query_point=True)[0])
    for k in (3, 130):
        found = sc.ops.knn_search(same, same[:20_000], k).neighbors_index
        assert_array_equal(found, np.tile(np.arange(k), 20_000))
    scales = 10.0 ** rng.choice([-12, -6, 0], (count, 1))
    nested = np.r_[rng.random((count, 3)) * scales, [[1e18, 0, 0], [0, -1e30, 0]]].astype("f4")
    radii = np.r_[scales[:, 0] / 100, 1, 1]
    assert count < len(sc.ops.radius_search(nested, nested, radii)[0]) < 3 * count
    assert_array_equal(sc.ops.knn_search(nested, nested, 2)[0][::2], np.arange(count + 2))


@too_large_to_emulate
def test_too_many_pairs_are_refused():
    same = np.zeros((300_000, 3), np.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="radius: .* limit of 2147483647"):
        sc.ops.fixed_radius_search(same, same, 1.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="k: .* limit of 2147483647"):
        sc.ops.knn_search(same, same, 10_000)


@pytest.mark.parametrize("metric", ["L1", "L2", "Linf"])
def test_distances_have_gradients(rng, metric):
    points, queries = rng.random((2, 30, 3))
    options = {"metric": metric, "return_distances": True}
    for search, size in ((sc.ops.fixed_radius_search, 0.4), (sc.ops.radius_search, queries[:, 0])):

        def normalized(*arguments, search=search):
            return search(*arguments, **options, normalize_distances=True)[2]

        check_gradients(normalized, [points, queries, size], rng)
    check_gradients(lambda *x: sc.ops.knn_search(*x, 4, **options)[2], [points, queries], rng)


def test_in_a_graph_with_sizes_unknown(rng):
    @tf.function(input_signature=[tf.TensorSpec(None, tf.float32), tf.TensorSpec([], tf.int32)])
    def nearest(points, k):
        found = sc.ops.knn_search(points, points, k, index_dtype=tf.int64)
        return tf.RaggedTensor.from_row_splits(*found[:2])

    assert nearest(np.float32([[0, 0, 0], [5, 0, 0], [1, 0, 0]]), 2).to_list() == [
        [0, 2],
        [1, 2],
        [2, 0],
    ]
    assert nearest(np.zeros((0, 3), np.float32), 2).to_list() == []


def test_types_are_promoted():
    half, whole = np.float16([[0, 0, 0], [1, 0, 0]]), np.array([2, 1])
    found = sc.ops.radius_search(half, half, whole, return_distances=True)
    assert found.neighbors_distance.dtype == "float32" and found[0].numpy().tolist() == [0, 1, 1]
    found = sc.ops.fixed_radius_search(half, np.zeros((1, 3)), 1, return_distances=True)
    assert found.neighbors_distance.dtype == "float64" and found[0].numpy().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": np.zeros((4, 2))}, r"points: expected shape \[N, 3\]"),
        ({"points": np.zeros((4, 3), int)}, "points: expected float"),
        ({"points": [[0, 0, 0], [0, np.nan, 0]]}, r"points: row 1 is \(0, nan, 0\)"),
        ({"queries": [[np.inf, 0, 0]] * 2}, "queries: row 0 .* not finite"),
        ({"radii": [1, -1]}, r"radii\[1\]: must be 0 or more"),
        ({"radii": [np.nan, 1]}, r"radii\[0\]: must be 0 or more"),
        ({"radii": [1, 1, 1]}, "radii: expected one value for each of the 2 queries"),
        ({"radii": 1}, "radii: expected shape"),
        ({"points_row_splits": [0, 2, 4]}, "queries_row_splits: gives 1 batch items"),
        ({"points_row_splits": [0, 5]}, r"points_row_splits\[1\]"),
        ({"metric": "l2"}, "metric: expected one of"),
        ({"index_dtype": "float32"}, "index_dtype: expected"),
        ({"index_dtype": "long integer"}, "index_dtype: expected"),
    ],
)
def test_bad_arguments(change, message):
    good = {"points": np.zeros((4, 3)), "queries": np.zeros((2, 3)), "radii": [1, 1]}
    with pytest.raises(BAD_INPUT, match=message):
        sc.ops.radius_search(**good | change)


def test_a_radius_whose_square_the_type_cannot_hold():
    points, query = np.array([[9e19, 0, 0], [1e19, 0, 0], [1e-23, 0, 0]]), np.zeros((1, 3))
    single = np.float32(points), np.float32(query)
    for search in (sc.ops.fixed_radius_search, lambda *a: sc.ops.radius_search(*a[:2], [a[2]])):
        for radius, found in [(2e19, [1, 2]), (1e-25, [])]:
            with pytest.raises(tf.errors.InvalidArgumentError, match="square .* Use float64"):
                search(*single, radius)
            assert_array_equal(search(points, query, radius)[0], found)
        assert_array_equal(search(*single, 1.8e19)[0], [1, 2])
        assert_array_equal(search(*single, np.inf)[0], [0, 1, 2])
    assert_array_equal(sc.ops.fixed_radius_search(*single, 2e19, metric="L1")[0], [1, 2])


def test_a_bad_k():
    for k in (0, 1.5, [1, 2]):
        with pytest.raises(BAD_INPUT, match="k: "):
            sc.ops.knn_search(np.zeros((4, 3)), np.zeros((4, 3)), k)
