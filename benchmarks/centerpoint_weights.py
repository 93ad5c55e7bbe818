"""Waymo's CenterPoint: its settings, and seeded weights under OpenPCDet's names."""

import numpy as np

from .inputs import Inputs

CLASSES = ("Vehicle", "Pedestrian", "Cyclist")
POINT_RANGE, VOXEL_SIZE = (-75.2, -75.2, -2, 75.2, 75.2, 4), (0.1, 0.1, 0.15)
MAX_POINTS, MAX_VOXELS, TOP_K, SCORE_THRESHOLD = 5, 150_000, 500, 0.1
BRANCHES = {"center": 2, "center_z": 1, "dim": 3, "rot": 2, "hm": len(CLASSES)}
_GAIN = 1.35  # keeps the features' size through the ReLUs


def cloud(inputs: Inputs) -> dict[str, np.ndarray]:
    """Positions around the sensor, and two features. No point lies on a voxel's face."""
    positions = np.floor(inputs.around_sensor() * 100) / 100 + 0.005
    return {"positions": positions, "features": inputs.normal("x", len(positions), 2)}


def compared(boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """Empty cells tie, so the sides need not agree on where a box lies."""
    return [scores[:100], boxes[:1, 2:]]


def state_dict(inputs: Inputs) -> dict[str, np.ndarray]:
    state: dict[str, np.ndarray] = {}

    def conv(name: str, *shape: int, bias: bool = False) -> None:
        deviation = np.float32(_GAIN * np.prod(shape[1:]) ** -0.5)
        state[f"{name}.weight"] = inputs.normal(name, *shape) * deviation
        if bias:
            state[f"{name}.bias"] = inputs.normal(f"{name}.bias", shape[0]) / 8

    def norm(name: str, channels: int) -> None:
        for key, mean in {"weight": 1, "bias": 0, "running_var": 1, "running_mean": 0}.items():
            state[f"{name}.{key}"] = mean + inputs.normal(f"{name}.{key}", channels) / 8

    def block(name: str, *shape: int, bias: bool = False, first: int = 0) -> None:
        conv(f"{name}.{first}", *shape, bias=bias)
        norm(f"{name}.{first + 1}", shape[0])

    block("backbone_3d.conv_input", 16, 3, 3, 3, 5)
    for level, width in enumerate((16, 32, 64, 128)):
        stage = f"backbone_3d.conv{level + 1}"
        if level:
            block(f"{stage}.0", width, 3, 3, 3, width // 2)
        for index in (1, 2) if level else (0, 1):
            for number in (1, 2):
                conv(f"{stage}.{index}.conv{number}", width, 3, 3, 3, width, bias=True)
                norm(f"{stage}.{index}.bn{number}", width)
    block("backbone_3d.conv_out", 128, 3, 1, 1, 128)
    for level, (given, width) in enumerate(((256, 128), (128, 256))):
        for i in range(6):
            block(
                f"backbone_2d.blocks.{level}", width, width if i else given, 3, 3, first=1 + 3 * i
            )
        conv(f"backbone_2d.deblocks.{level}.0", width, 256, 2**level, 2**level)
        norm(f"backbone_2d.deblocks.{level}.1", 256)
    block("dense_head.shared_conv", 64, 512, 3, 3, bias=True)
    for name, width in BRANCHES.items():
        block(f"dense_head.heads_list.0.{name}.0", 64, 64, 3, 3, bias=True)
        conv(f"dense_head.heads_list.0.{name}.1", width, 64, 3, 3, bias=True)
        state[f"dense_head.heads_list.0.{name}.1.weight"] /= 100  # for boxes of a usual size
    return state
