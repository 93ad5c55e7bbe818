"""CenterPoint on two replicas, against one device and the joined batches."""

import keras
import numpy as np
import replicas
from detectors import CLASSES, detector, scenes
from helpers import WITHOUT_GPUS, assert_close, run_python

import tf_sparseconv as sc


def compiled(**options):
    keras.utils.set_random_seed(0)
    model = detector(heads=None, dtype="float64")
    # The library's other tests cover these layers on replicas, and tracing their gradients is slow.
    model.backbone_3d.trainable = model.backbone_2d.trainable = False
    metric = sc.metrics.BoxAP(CLASSES, 0.01, "bev")
    model.compile(keras.optimizers.SGD(0.01), metrics=[metric], **options)
    return model


def joined(first, second):
    second = {**second, "batch_index": second["batch_index"] + 1}
    second["box_row_splits"] = second["box_row_splits"][1:] + len(first["boxes"])
    return {key: np.concatenate([first[key], second[key]]) for key in first}


def compare():
    strategy, rng = replicas.split_the_cpu(2), np.random.default_rng(0)
    # One cloud has no boxes and one no points. In the last step, a replica has no batch.
    batches = [scenes(rng, [n], [m]) for n, m in [(90, 5), (20, 1), (40, 0), (0, 2), (60, 3)]]
    steps = [joined(*batches[:2]), joined(*batches[2:4]), batches[4]]
    with strategy.scope():
        model = compiled()
    single = compiled(run_eagerly=True)
    logs = model.fit(batches, validation_data=batches, verbose=0).history
    expected = single.fit(steps, validation_data=steps, verbose=0).history
    assert logs.keys() == expected.keys() and expected["val_box_ap"][0] > 0
    for name in expected:
        assert_close(logs[name], expected[name], 1e-5)
    for ours, wanted in zip(model.get_weights(), single.get_weights(), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-8)
    assert_close(*(each.detect(steps[0])["boxes"] for each in (model, single)), 1e-6)


def test_two_replicas_train_as_one_device_does():
    run_python(f"import runpy; runpy.run_path({__file__!r})['compare']()", **WITHOUT_GPUS)
