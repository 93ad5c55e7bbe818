"""Seeded weights for the default Point Transformer V3, under Pointcept's names."""

import numpy as np

from .inputs import CLASSES, Inputs

PATCH = 1024
# Blocks, channels and heads at each level.
ENCODER = ((2, 32, 2), (2, 64, 4), (2, 128, 8), (6, 256, 16), (2, 512, 32))
DECODER = ((2, 64, 4), (2, 64, 4), (2, 128, 8), (2, 256, 16))


def state_dict(inputs: Inputs, in_channels: int = 4) -> dict[str, np.ndarray]:
    state: dict[str, np.ndarray] = {}

    def linear(name: str, *shape: int, bias: bool = True) -> None:
        deviation = np.float32(np.prod(shape[1:]) ** -0.5)
        state[f"{name}.weight"] = inputs.normal(name, *shape) * deviation
        if bias:
            state[f"{name}.bias"] = np.zeros(shape[0], np.float32)

    def norm(name: str, channels: int, moving: bool = False) -> None:
        starts = {"weight": 1, "bias": 0} | (
            {"running_var": 1, "running_mean": 0} if moving else {}
        )
        state.update(
            {f"{name}.{key}": np.full(channels, starts[key], np.float32) for key in starts}
        )

    def blocks(stage: str, count: int, channels: int) -> None:
        for name in (f"{stage}.block{index}" for index in range(count)):
            linear(f"{name}.cpe.0", channels, 3, 3, 3, channels)
            for part, factor in (("cpe.1", 1), ("attn.qkv", 3), ("attn.proj", 1), ("mlp.0.fc1", 4)):
                linear(f"{name}.{part}", factor * channels, channels)
            linear(f"{name}.mlp.0.fc2", channels, 4 * channels)
            for part in ("cpe.2", "norm1.0", "norm2.0"):
                norm(f"{name}.{part}", channels)

    width = ENCODER[0][1]
    linear("embedding.stem.conv", width, 5, 5, 5, in_channels, bias=False)
    norm("embedding.stem.norm", width, moving=True)
    for level, (count, channels, _) in enumerate(ENCODER):
        if level > 0:
            linear(f"enc.enc{level}.down.proj", channels, width)
            norm(f"enc.enc{level}.down.norm.0", channels, moving=True)
        blocks(f"enc.enc{level}", count, width := channels)
    for level, (count, channels, _) in reversed(list(enumerate(DECODER))):
        for branch, given in (("proj", width), ("proj_skip", ENCODER[level][1])):
            linear(f"dec.dec{level}.up.{branch}.0", channels, given)
            norm(f"dec.dec{level}.up.{branch}.1", channels, moving=True)
        blocks(f"dec.dec{level}", count, width := channels)
    linear("seg_head", CLASSES, width)
    return state
