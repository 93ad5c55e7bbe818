"""MinkowskiEngine's MinkUNet in NumPy, with the names that its checkpoints have."""

import numpy as np
import oracle
from recorded import Case


class MinkUNet:
    """Runs in inference, and makes up its `state` as it goes."""

    def __init__(self, rng, planes, blocks, bottleneck, stem):
        self.rng, self.state = rng, {}
        self.planes, self.blocks, self.bottleneck, self.stem = planes, blocks, bottleneck, stem
        recorded = {1: "k1_s1", 2: "k2_s2", 3: "k3_s1", 5: "k5_s1"}
        self.offsets = {k: Case(f"minkowski/conv_{n}").offsets() for k, n in recorded.items()}

    def conv(self, x, name, filters, size, strides=1, **where):
        kernel = self.rng.normal(size=(size**3, x.channels, filters)) / np.sqrt(size * x.channels)
        self.state[f"{name}.kernel"] = kernel[0] if size == 1 else kernel
        return oracle.conv(x, kernel, self.offsets[size], strides, **where)

    def norm(self, x, name):
        weight, variance = self.rng.uniform(0.5, 1.5, (2, x.channels))
        bias, mean = self.rng.normal(0, 0.3, (2, x.channels))
        parts = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
        for part, value in {**parts, "num_batches_tracked": np.array(7)}.items():
            self.state[f"{name}.bn.{part}"] = value
        return x.replace((x.features - mean) / np.sqrt(variance + np.float32(1e-5)) * weight + bias)

    def unit(self, x, conv, norm, *arguments, add=0, **where):
        y = self.norm(self.conv(x, conv, *arguments, **where), norm)
        return y.replace(np.maximum(y.features + add, 0))

    def block(self, x, name, planes):
        plan = [(planes, 1), (planes, 3), (4 * planes, 1)] if self.bottleneck else [(planes, 3)] * 2
        skip = x
        if x.channels != plan[-1][0]:
            skip = self.conv(x, f"{name}.downsample.0", plan[-1][0], 1)
            skip = self.norm(skip, f"{name}.downsample.1")
        for i, sizes in enumerate(plan, 1):
            add = skip.features if i == len(plan) else 0
            x = self.unit(x, f"{name}.conv{i}", f"{name}.norm{i}", *sizes, add=add)
        return x

    def stage(self, x, number):
        for index in range(self.blocks[number - 1]):
            x = self.block(x, f"block{number}.{index}", self.planes[number - 1])
        return x

    def __call__(self, x, classes):
        x, skips = self.unit(x, "conv0p1s1", "bn0", self.stem, 5), []
        for i, name in enumerate(["conv1p1s2", "conv2p2s2", "conv3p4s2", "conv4p8s2"], 1):
            skips.append(x)
            x = self.stage(self.unit(x, name, f"bn{i}", x.channels, 2, 2), i)
        for i, name in enumerate(["convtr4p16s2", "convtr5p8s2", "convtr6p4s2", "convtr7p2s2"], 4):
            skip = skips.pop()
            where = {"transposed": True, "voxels": skip.rows}
            x = self.unit(x, name, f"bntr{i}", self.planes[i], 2, 2, **where)
            x = self.stage(x.replace(np.hstack([x.features, skip.features])), i + 1)
        self.state["final.bias"] = self.rng.normal(size=(1, classes))
        return self.conv(x, "final", classes, 1).features + self.state["final.bias"]
