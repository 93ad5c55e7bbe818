"""Times MinkUNet18's inference and training step, maps included, beside spconv-triton."""

import collections
import sys

import _kernels
import numpy as np

from benchmarks.report import print_table

from . import peer
from .common import best_seconds, load_points, parser_for, rotated_batch, seeded_inputs
from .unet import LEARNING_RATE, UNet, loss_scale

DTYPES = {"float16": "float16", "TF32": "float32"}
KINDS = ("inference", "training")
# Errors, as shares of the norm of float32's result on the CPU. Rounding flips some ReLUs, and the
# stem's gradient has come through all of them. A wrong network is off by 1 or more.
MOST_ERROR = {"logits": 0.01, "training logits": 0.05, "head gradient": 0.05, "stem gradient": 0.5}


class Ours:
    def __init__(self, backend, inputs, dtype, width):
        self.net = UNet(backend, inputs, dtype, width)

    def run(self, kind):
        logits = self.net.train() if kind == "training" else self.net.infer()
        self.net.wait()
        return logits

    def results(self):
        logits = [self.net.fetch(self.run(kind)) for kind in KINDS]
        return [*logits, *(self.net.weights.read(name, twin=True) for name in ("head", "stem"))]

    def times_by_kernel(self, kind):
        timer, times = _kernels.KernelTimer(self.net.backend), collections.defaultdict(list)
        self.run(kind)
        for name, milliseconds in timer.times():
            times[name.partition("<")[0]].append(milliseconds)
        return times


class Peer:
    """As its authors advise, it infers with float16 weights, and trains under autocast."""

    def __init__(self, spconv, inputs, dtype, width):
        import torch

        from benchmarks.sides._torch_unet import UNet, grid_of

        voxels, shape = grid_of(inputs)
        grid = voxels.to(peer.DEVICE), shape, int(voxels[:, 0].max()) + 1
        self.tensor = lambda features: spconv.SparseConvTensor(features, *grid)
        self.features = torch.from_numpy(inputs.normal("x", inputs.rows, 4)).to(peer.DEVICE)
        self.labels = torch.from_numpy(inputs.labels()).to(peer.DEVICE)
        self.dtype, self.scale = getattr(torch, dtype), loss_scale(inputs.rows)
        self.narrow_features = self.features.to(self.dtype)
        self.nets = {
            "inference": UNet(spconv, inputs, width, peer.DEVICE, self.dtype).eval(),
            "training": UNet(spconv, inputs, width, peer.DEVICE),
        }
        self.optimizer = None  # a network makes its layers in its first run

    def run(self, kind):
        import torch

        net = self.nets[kind]
        if kind == "inference":
            with torch.no_grad():
                logits = net(self.tensor(self.narrow_features))
        else:
            with torch.autocast(peer.DEVICE, torch.float16, self.dtype == torch.float16):
                logits = net(self.tensor(self.features))
                loss = torch.nn.functional.cross_entropy(logits, self.labels) * self.scale
            if not self.optimizer:
                self.optimizer = torch.optim.SGD(net.parameters(), LEARNING_RATE / self.scale)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        peer.wait()
        return logits.detach()

    def results(self):
        logits = [self.run(kind) for kind in KINDS]
        weights = [self.nets["training"].parts[name].weight for name in ("head", "stem")]
        filters = [w.grad.reshape(len(w), -1, w.shape[-1]).permute(1, 2, 0) for w in weights]
        return [each.float().cpu().numpy() for each in (*logits, *filters)]


def agrees(name, side, wanted):
    errors = {
        what: np.linalg.norm(got - cpu) / np.linalg.norm(cpu)
        for what, got, cpu in zip(MOST_ERROR, side.results(), wanted, strict=True)
    }
    right = all(error <= MOST_ERROR[what] for what, error in errors.items())
    listed = ", ".join(f"{what} {error:.1e}" for what, error in errors.items())
    print(f"{name} {'agrees' if right else 'DISAGREES'} with the CPU: {listed}", flush=True)
    return right


def print_kernels(side, kind):
    times = side.times_by_kernel(kind)
    total = sum(map(sum, times.values()))
    rows = [
        [name, str(len(each)), f"{sum(each):.3f}", f"{sum(each) / total:.1%}"]
        for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))
    ]
    print_table([f"our kernels, {kind}", "launches", "ms", "share"], rows)


def print_times(batches, rounds):
    """`batches` has the sides for each number of scans."""
    rows = []
    for scans, sides in batches.items():
        for kind in KINDS:
            runs = [lambda side=side, kind=kind: side.run(kind) for side in sides]
            ours, *other = best_seconds(runs, rounds)
            theirs = f"{other[0] * 1e3:.2f} ({other[0] / ours:.2f}x)" if other else "skipped"
            rows.append([f"{kind}, batch of {scans}", f"{ours * 1e3:.2f}", theirs])
    print_table(["ms, maps included", "ours", "spconv-triton"], rows)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--precision", choices=DTYPES, default="float16")
    parser.add_argument("--scans", type=int, nargs="+", default=[1, 4], help="batch sizes")
    parser.add_argument("--width", type=float, default=1, help="a multiple of 0.25")
    parser.add_argument("--peer", action="store_true", help="add it, and list no kernels")
    options = parser.parse_args()
    spconv = peer.load(options.inputs) if options.peer else None
    if options.peer and not spconv:
        return print("spconv-triton: skipped, as it or torch is missing")

    (name, points), dtype, width = load_points(options), DTYPES[options.precision], options.width
    batches = {scans: seeded_inputs(rotated_batch(points, scans)) for scans in options.scans}
    first = batches[options.scans[0]]
    sizes = " and ".join(f"{inputs.rows:,}" for inputs in batches.values())
    print(f"{options.precision}, on rotated copies of {name}: {sizes} voxels")
    wanted = Ours(_kernels.Backend.cpu(8), first, "float32", width).results()
    sides = {
        scans: [Ours(_kernels.Backend.cuda(True), inputs, dtype, width)]
        for scans, inputs in batches.items()
    }
    if spconv:
        peer.allow_tf32()
        for scans, inputs in batches.items():
            sides[scans].append(Peer(spconv, inputs, dtype, width))
    checked = zip(("ours", "spconv-triton"), sides[options.scans[0]], strict=False)
    verdicts = [agrees(name, side, wanted) for name, side in checked]
    print_times(sides, options.rounds)
    for kind in () if spconv else KINDS:
        print_kernels(sides[options.scans[-1]][0], kind)
    return None if all(verdicts) else "A side disagrees with the CPU, so its times mean nothing."


if __name__ == "__main__":
    sys.exit(main())
