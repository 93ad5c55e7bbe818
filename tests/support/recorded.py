"""The cases in tests/reference, which other libraries computed."""

import json

import numpy as np
import tensorflow as tf
from helpers import ROOT, TOLERANCE, assert_close

import tf_sparseconv as sc

FOLDER = ROOT / "tests/reference"
PEERS = ("minkowski", "open3d", "spconv", "torchsparse")
NAMES = sorted(f"{peer}/{path.stem}" for peer in PEERS for path in FOLDER.glob(f"{peer}/*.npz"))
MODES = {"avg": "mean"}


class Case(dict):
    """A case's arrays. Those that have a recorded gradient are watched tensors."""

    def __init__(self, name):
        super().__init__(np.load(FOLDER / f"{name}.npz"))
        self.peer, self.params = name.split("/")[0], json.loads(str(self.pop("params")))
        self.gradients = {
            key.partition("grad_")[2]: self[key]
            for key in self
            if "grad_" in key and key != "grad_out"
        }
        self.sources = {key: tf.constant(self[key]) for key in self.gradients}
        self.update(self.sources)
        self.mode = MODES.get(self.params.get("mode"), self.params.get("mode"))
        self.tolerance = self.params.get("accuracy", TOLERANCE.get(self.params.get("dtype"), 0))

    def tensor(self, suffix=""):
        stride = self.params.get("in_tensor_stride", 1)
        return sc.SparseTensor(
            self[f"in_feats{suffix}"], self[f"in_coords{suffix}"], tensor_stride=stride
        )

    def target(self, stride):
        voxels = self["out_coords"]
        return sc.SparseTensor(np.zeros((len(voxels), 1)), voxels, tensor_stride=stride)

    def points(self, key="point_coords", features=None):
        features = self["in_feats"] if features is None else features
        items, positions = self[key][:, 0].astype(np.int32), self[key][:, 1:]
        return sc.PointTensor(features, positions, batch_index=items)

    def offsets(self):
        unit = np.minimum(self.params["in_tensor_stride"], self.params["out_tensor_stride"])
        return self["kernel_offsets"] // unit

    def window(self, transposed):
        """The arguments that choose the output voxels."""
        p = self.params
        fresh = transposed and not p.get("out_coords_given", True)
        if p.get("expand_coordinates") or fresh:
            return {"expand": True}
        torchsparse_rule = self.peer == "torchsparse" and p["stride"][0] not in (
            1,
            p["kernel_size"][0],
        )
        if transposed or p.get("out_coords_given") or torchsparse_rule:
            return {"target": self.target(p["out_tensor_stride"])}
        return {}


def check(case, runner):
    with tf.GradientTape() as tape:
        tape.watch(case.sources)
        result = runner(case)
        if isinstance(result, sc.SparseTensor):
            ours = {voxel: row for row, voxel in enumerate(map(tuple, result.C.numpy().tolist()))}
            theirs = list(map(tuple, case["out_coords"].tolist()))
            assert ours.keys() == set(theirs)
            result = tf.gather(result.features, [ours[voxel] for voxel in theirs])
        result = sc.features(result)
    assert_close(result, case["out_feats"], case.tolerance)
    if case.sources:
        gradients = tape.gradient(result, case.sources, tf.constant(case["grad_out"]))
        for key, expected in case.gradients.items():
            assert_close(gradients[key], expected, case.tolerance)
