"""Our CenterPoint: from points to boxes before NMS, and from its maps to boxes after NMS."""

from pathlib import Path

import keras
import numpy as np

import tf_sparseconv as sc

from .. import centerpoint_weights as waymo
from ..inputs import Inputs
from ._tensorflow import Run


def _model(inputs: Inputs) -> keras.Model:
    caps = {"max_points": waymo.MAX_POINTS, "max_voxels": waymo.MAX_VOXELS, "top_k": waymo.TOP_K}
    model = sc.models.CenterPoint(2, waymo.CLASSES, waymo.POINT_RANGE, waymo.VOXEL_SIZE, **caps)
    sc.convert.load(model, waymo.state_dict(inputs), source="openpcdet")
    return model


def detection(name: str, inputs: Inputs) -> Run:
    model, batch = _model(inputs), waymo.cloud(inputs)
    if name.endswith("decoding"):
        maps = model(batch)
        return lambda: [model.decode(maps, waymo.SCORE_THRESHOLD)["scores"]]

    def run() -> list[np.ndarray]:
        found = model.detect(batch, waymo.SCORE_THRESHOLD, nms_threshold=None)
        return waymo.compared(found["boxes"].numpy(), found["scores"].numpy())

    return run


def export_detector(inputs: Inputs, folder: str) -> dict[str, dict[str, str]]:
    """For each form, the environment in which the side `exported` runs it."""
    path = Path(folder, "detector.onnx")
    sc.serving.export(_model(inputs), path, nms_threshold=None)
    stock = {"BENCHMARK_MODEL": str(path)}
    library = {"BENCHMARK_LIBRARY": str(sc.serving.onnx_library())}
    return {"ONNX with our library": stock | library, "stock ONNX Runtime": stock}
