"""CenterPoint beside what OpenPCDet computed."""

import json
import zlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import DATA, ROOT, assert_close

import tf_sparseconv as sc
from tf_sparseconv.models._centerpoint_targets import targets
from tf_sparseconv.models._detector_batches import true_boxes

NETWORKS = DATA.parent / "reference/detection"  # their points are from KITTI, and not ours to ship
TARGETS = sorted((ROOT / "tests/reference/center_targets").glob("*.npz"))


def read(path):
    case = dict(np.load(path))
    return case, json.loads(str(case.pop("params")))


def model_of(params, in_channels, *settings, **options):
    names = params["class_names"]
    return sc.models.CenterPoint(
        in_channels,
        names,
        params["point_range"],
        params["voxel_size"],
        heads=[[names[label - 1] for label in head] for head in params["heads"]],
        **{name: params[name] for name in ("velocity", *settings)},
        **options,
    )


def as_ours(maps):
    return maps.transpose(0, 3, 2, 1)


def maps_of(case, params, prefix=""):
    names = "center", "center_z", "dim", "rot", *["vel"] * params["velocity"], "hm"
    keys = [f"head{i}.{name}" for i in range(len(params["heads"])) for name in names]
    return {key: tf.constant(as_ours(case[prefix + key])) for key in keys}


@pytest.mark.parametrize("path", TARGETS, ids=lambda path: path.stem)
def test_targets_loss_and_gradients(path):
    case, params = read(path)
    settings = "overlap", "min_radius", "cls_weight", "loc_weight", "code_weights"
    model, accuracy = model_of(params, 0, *settings, width=1 / 64), params["accuracy"]
    clouds, slots, columns = case["gt_boxes"].shape
    given = case["gt_boxes"].reshape(-1, columns)
    batch = {
        "positions": np.zeros((0, 3)),
        "boxes": given[:, :-1],
        "box_labels": np.int32(given[:, -1]) - 1,  # so their padding is our -1
        "box_row_splits": np.arange(clouds + 1) * slots,
    }
    boxes, (across, along) = true_boxes(batch, columns - 1, 3), model.backbone_3d.sides
    for i, head in enumerate(params["heads"]):
        own = boxes.where(np.isin(given[:, -1], head))
        own = own._replace(labels=own.labels + 1 - head[0])
        found = targets(own, clouds, len(head), model._grid, model.overlap, model.min_radius)
        assert_close(found.heatmap, as_ours(case[f"head{i}.heatmap"]), accuracy)
        used = case[f"head{i}.mask"] > 0
        assert_close(found.codes, case[f"head{i}.targets"][used], accuracy)
        y, x = np.divmod(case[f"head{i}.cells"][used], across)
        assert np.array_equal(found.rows, (used.nonzero()[0] * across + x) * along + y)

    maps = maps_of(case, params)
    with tf.GradientTape() as tape:
        tape.watch(maps)
        loss = model.compute_loss(batch, y_pred=maps)
    assert_close(loss, case["loss"], accuracy)
    gradients, recorded = tape.gradient(loss, maps), maps_of(case, params, "grad_")
    tf.nest.map_structure(lambda *both: assert_close(*both, accuracy), gradients, recorded)


def recorded_state(params):
    state = {}
    for name, shape in dict(params["state_shapes"]).items():
        values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
        if len(shape) > 1:
            values = np.float32(values * np.sqrt(3 / np.prod(shape[1:])))
            state[name] = values * np.float32(params["kernel_gain"])
        else:
            is_factor = name.endswith(("weight", "running_var"))
            state[name] = np.float32(1 + values / 2 if is_factor else values / 4)
    return state


def assert_same_boxes(found, case, accuracy):
    """Scores that nearly tie may come in either order, so each box is matched with the nearest."""
    items = np.repeat([0, 1], np.diff(found["row_splits"]))
    ours = np.column_stack([items, found["labels"], found["boxes"]])
    theirs = np.column_stack([case["box_batch"], case["labels"] - 1, case["boxes"]])
    nearest = np.abs(theirs[:, None, :5] - ours[:, :5]).sum(axis=2).argmin(axis=1)
    assert sorted(nearest) == list(range(len(ours)))
    assert_close(ours[nearest], theirs, accuracy)
    assert_close(found["scores"].numpy()[nearest], case["scores"], accuracy)


@pytest.mark.skipif(not NETWORKS.is_dir(), reason="the recorded networks are not present")
@pytest.mark.parametrize("name", ["waymo", pytest.param("nuscenes", marks=pytest.mark.slow)])
def test_the_network(name):
    case, params = read(NETWORKS / f"centerpoint_{name}.npz")
    settings, accuracy = ("max_voxels", "top_k", "center_range"), params["accuracy"]
    model = model_of(params, 2, *settings, max_points=params["max_points_per_voxel"])
    sc.convert.load(model, recorded_state(params), source="openpcdet")
    positions, features = np.split(case["points"], [3], axis=1)
    batch = {"positions": positions, "features": features, "batch_index": case["point_batch"]}

    voxels = model.voxelize(batch)
    assert np.array_equal(voxels.coordinates, case["voxel_coords"][:, [0, 3, 2, 1]])
    assert_close(voxels.features, case["voxel_feats"], accuracy)
    maps = model(batch)
    tf.nest.map_structure(lambda *both: assert_close(*both, accuracy), maps, maps_of(case, params))
    assert_same_boxes(model.decode(maps, params["score_threshold"], None), case, accuracy)
    assert_same_boxes(model.detect(batch, params["score_threshold"], None), case, accuracy)
