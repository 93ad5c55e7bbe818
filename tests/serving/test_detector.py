"""One file from a cloud's points to its boxes."""

import numpy as np
import pytest
import tensorflow as tf
from detectors import detector, scenes, varied
from exported import assert_alike, check_onnx, run_exported, with_edge_cases

import tf_sparseconv as sc

OPTIONS = {
    "velocity": True,
    "max_points": 1,
    "max_voxels": 150,
    "center_range": (-9,) * 3 + (9,) * 3,
}


def clouds_of(rng):
    batch = scenes(rng, (200,), (0,))
    cloud = {key: np.concatenate([batch[key]] * 2) for key in ("positions", "features")}
    cloud["features"][200:] += 1  # which the cap on a voxel's points leaves out
    cloud["positions"][7] = np.nan
    return cloud


def detected(model, cloud, *thresholds):
    found = model.decode(model(cloud), *thresholds)
    return {key: found[key] for key in ("boxes", "scores", "labels")}


@pytest.mark.slow
def test_an_onnx_file_finds_the_models_boxes(rng, tmp_path):
    model, clouds = varied(detector(**OPTIONS), rng), with_edge_cases(clouds_of(rng))
    expected = [detected(model, cloud, 0.3, 0.1) for cloud in clouds]
    assert 2 < len(expected[0]["scores"]) < len(detected(model, clouds[0], 0.3, None)["scores"])
    sc.serving.export(model, tmp_path / "model.onnx", score_threshold=0.3, nms_threshold=0.1)
    check_onnx(tmp_path / "model.onnx")
    assert_alike(run_exported(tmp_path, clouds, ["onnx", "onnx_with_library"]), expected)


@pytest.mark.slow
def test_a_saved_model_does_too_with_raw_features_and_codes(rng, tmp_path):
    model, cloud = varied(detector(**OPTIONS), rng), clouds_of(rng)
    expected = detected(model, cloud)
    expected["labels"] = tf.gather([10, 30, 11], expected["labels"])

    def preprocess(positions, features):
        return positions, features[:, 1:] / 2

    sc.serving.export(model, tmp_path, preprocess=preprocess, channels=2, codes=[10, 30, 11])
    raw = np.tile(cloud["features"] * 2, 2)
    served = tf.saved_model.load(tmp_path)
    assert_alike({"saved_model": [served.serve(cloud["positions"], raw)]}, [expected])
    mask = np.array([[True], [False]]).repeat(len(raw), 1)
    both = served.serve_clouds(np.stack([cloud["positions"]] * 2), np.stack([raw] * 2), mask)
    assert_alike({"clouds": [{key: x[0] for key, x in both.items()}]}, [expected])
    assert np.all(both["labels"][1] == -1) and not np.any(both["scores"][1])


@pytest.mark.slow
def test_the_maps_are_exported_without_the_training_batchs_boxes(rng, tmp_path):
    model, batch = varied(detector(heads=None), rng), scenes(rng)
    maps = model(batch)
    model.export(tmp_path, verbose=False)
    served, points = tf.saved_model.load(tmp_path), ("positions", "features", "batch_index")
    assert_alike({"saved_model": [served.serve({key: batch[key] for key in points})]}, [maps])


def test_options_for_the_other_kind_of_model_are_refused(tmp_path):
    model = detector()
    for name, value in {"voxel_size": 0.1, "probabilities": True, "nms_threshold": 2}.items():
        with pytest.raises(ValueError, match=f"{name}: "):
            sc.serving.export(model, tmp_path, **{name: value})
    inputs = sc.PointInput(1)
    with pytest.raises(ValueError, match="apply only to a CenterPoint"):
        sc.serving.export(sc.Model(inputs, sc.layers.ToPoints()(inputs)), tmp_path, nms_threshold=0)
    assert not any(tmp_path.iterdir())
