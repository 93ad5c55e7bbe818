"""Quantizing and collating in NumPy."""

import numpy as np
import pytest
from helpers import DATA, needs_data

import tf_sparseconv as sc


def test_quantize_against_brute_force(rng):
    positions, features = rng.normal(size=(500, 3)), rng.integers(0, 255, (500, 2), np.uint8)
    voxels, groups = sc.data.quantize(positions, (0.5, 1, 2), features), {}
    for row, cell in enumerate(np.floor(positions / (0.5, 1, 2)).tolist()):
        groups.setdefault(tuple(cell), []).append(row)
    np.testing.assert_array_equal(voxels.coordinates, list(groups))
    np.testing.assert_allclose(
        voxels.features, [features[g].mean(0) for g in groups.values()], 1e-6
    )
    assert voxels.first_index.tolist() == [rows[0] for rows in groups.values()]
    assert all((voxels.inverse[rows] == i).all() for i, rows in enumerate(groups.values()))


def test_collate():
    clouds = [[[1, 2], [3, 4]], np.zeros((0, 2)), [[5, 6]]]
    features = [np.ones((2, 1), np.float32), np.zeros((0, 1)), np.ones((1, 1), np.float32)]
    batch, labels = sc.data.collate(clouds, features, [[7, 8], [], [9]], row_lengths=True)
    assert batch["coordinates"].tolist() == [[0, 1, 2], [0, 3, 4], [2, 5, 6]]
    assert (batch["coordinates"].dtype, batch["features"].dtype) == (np.int32, np.float32)
    assert (batch["row_lengths"].tolist(), labels.tolist()) == ([2, 0, 1], [7, 8, 9])
    assert sc.data.collate(clouds, features, [4, 5, 6])[1].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sc.data.quantize([1.0, 2.0], 1), "positions: expected shape"),
        (lambda: sc.data.quantize([[1e300]], 1), "positions: .* outside int32"),
        (lambda: sc.data.quantize([[1.0]], -1), "voxel_size: "),
        (lambda: sc.data.quantize([[1.0]], 1, [[1], [2]]), "features: expected a row"),
        (lambda: sc.data.quantize([[1.0]], 1, labels=[0.5]), "labels: expected integers"),
        (lambda: sc.data.collate([np.zeros((0, 1), int)], [np.zeros((0, 1))]), "row_lengths=True"),
        (lambda: sc.data.collate([[[0.5]]], [[[1]]]), "coordinates: .* not integers"),
        (lambda: sc.data.collate([[[2**31]]], [[[1]]]), "coordinates: .* outside int32"),
        (lambda: sc.data.collate([[[0]]], [[[1], [2]]]), "features: cloud 0"),
        (lambda: sc.data.collate([[[0]]], [[[1]]], [[1, 2]]), "labels: cloud 0"),
        (lambda: sc.data.collate([], []), "coordinates: "),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@needs_data
def test_kitti_scan_has_its_known_voxels_and_pairs():
    points = sc.io.read_points(DATA / "scans/semantickitti_00_000000.bin")
    x = sc.PointTensor(np.ones((124_668, 1)), points.positions, voxel_size=0.05).voxelize()
    lists = x.manager.kernel_map(sc.offsets.cube(3, 3), 1, 1)
    assert (len(x.features), len(lists.neighbors_index)) == (91_767, 346_221)
