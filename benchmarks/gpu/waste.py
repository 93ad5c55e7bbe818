"""Counts the multiply-adds that MinkUNet18's tiles execute on one scan, against the useful ones."""

import collections

import _kernels
import numpy as np

from benchmarks.report import print_table

from .common import load_points, parser_for, rotated_batch, seeded_inputs
from .unet import UNet


class _CountingUNet(UNet):
    """Builds the real plans, and reads them in place of running its convolutions."""

    def count(self):
        self.by_layer = collections.defaultdict(lambda: np.zeros(2))
        self.infer()
        return self.by_layer

    def run_convolution(self, job, map_, output):
        pairs = map_.lists(self.backend, False).index.size
        useful = pairs * job.in_channels * job.out_channels
        kind = "the stem" if job.in_channels == 4 else f"{job.out_channels} filters"
        self.by_layer[kind] += self.backend.tile_multiply_adds(job), useful


def count(voxels, dtype="float16"):
    """The executed and the useful multiply-adds of inference, by kind of layer."""
    return _CountingUNet(_kernels.Backend.cuda(True), seeded_inputs(voxels), dtype).count()


def main():
    name, points = load_points(parser_for(__doc__).parse_args())
    voxels = rotated_batch(points, 1)
    print(f"MinkUNet18's inference on {name}: {len(voxels):,} voxels")
    half, single = count(voxels), count(voxels, "float32")
    for counts in (half, single):
        counts["all"] = sum(counts.values())
    rows = [
        [kind, f"{useful / 1e9:.2f}", f"{executed / useful:.2f}", f"{single[kind][0] / useful:.2f}"]
        for kind, (executed, useful) in half.items()
    ]
    print_table(
        ["layers", "useful multiply-adds, billions", "executed/useful, float16", "TF32"], rows
    )


if __name__ == "__main__":
    main()
