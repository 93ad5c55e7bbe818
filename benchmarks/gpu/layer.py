"""Times a float16 convolution of size 3, its map included, beside spconv-triton and cuBLAS."""

import _kernels
import numpy as np
import oracle
from device import Device, exact, filled, float_type
from harness import EMULATED, cube

from benchmarks.report import print_table

from . import peer
from .common import best_seconds, load_points, parser_for, rotated_batch

ITEMS = 4


def our_side(backend, voxels, x, w, g):
    """Gives run(backward), which waits for its results, and a function that fetches them."""
    device, unit, offsets = Device(backend), [1] * 3, cube(3, 3).ravel().tolist()
    coordinates, filter_ = device.array(voxels), device.put(w, "float32")
    features, gradient = device.put(x, "float16"), device.put(g, "float16")
    y, dx = (device.empty(x.shape, "float16") for _ in range(2))
    dw, flag = device.empty(w.shape, "float32"), np.empty(1, np.uint8)
    fields = {"in_channels": x.shape[1], "out_channels": x.shape[1], "filter": filter_}

    def run(backward):
        manager = _kernels.Manager.create(backend, coordinates, unit, False)[0]
        map_ = manager.kernel_map(backend, unit, manager, unit, offsets)

        def job(reverse):
            conv = filled(map_.start_convolution(backend, reverse), **fields)
            conv.type, conv.transpose_filter = float_type("float16"), reverse
            return filled(conv, features=gradient if reverse else features)

        backend.convolve(job(False), y.pointer)
        if backward:
            backend.convolve(job(True), dx.pointer)
            backend.filter_gradient(job(False), gradient, dw.pointer)
        backend.read(y.pointer, flag)

    return run, lambda: [y.numpy(), dx.numpy(), dw.numpy()]


def peer_side(spconv, voxels, x, w, g):
    import torch

    width, shape = x.shape[1], (voxels[:, 1:].max(axis=0) + 1).tolist()
    layer = spconv.SubMConv3d(width, width, 3, bias=False, indice_key="cube").to(peer.DEVICE).half()
    layer.weight.data.copy_(torch.from_numpy(w).permute(2, 0, 1).reshape(layer.weight.shape))
    indices = torch.from_numpy(voxels).to(peer.DEVICE)
    features, gradient = (torch.from_numpy(each).half().to(peer.DEVICE) for each in (x, g))
    features.requires_grad_()
    results = []

    def run(backward):
        with torch.set_grad_enabled(backward):
            y = layer.train(backward)(spconv.SparseConvTensor(features, indices, shape, ITEMS))
        if backward:
            dx, dw = torch.autograd.grad(y.features, [features, layer.weight], gradient)
            results[:] = y.features.detach(), dx, dw.reshape(width, 27, width).permute(1, 2, 0)
        peer.wait()

    return run, lambda: [each.float().cpu().numpy() for each in results]


def cublas_flops():
    import torch

    size = 64 if EMULATED else 8192
    a = torch.randn(size, size, dtype=torch.float16, device=peer.DEVICE)
    return 2 * size**3 / best_seconds([lambda: (a @ a, peer.wait())], 20)[0]


def results_of(side):
    run, fetch = side
    run(True)
    return fetch()


def compare(voxels, width, spconv, rounds):
    """Each side's best seconds, forward and forward + backward, once its results are checked."""
    rng = np.random.default_rng(0)
    x, g = exact(rng.normal(size=(2, len(voxels), width)), "float16")
    w = exact(rng.normal(size=(27, width, width)) / np.sqrt(27 * width), "float16")
    wanted = results_of(our_side(_kernels.Backend.cpu(8), voxels, x, w, g))
    sides = {"ours": our_side(_kernels.Backend.cuda(False), voxels, x, w, g)}
    if spconv:
        sides["spconv-triton"] = peer_side(spconv, voxels, x, w, g)
    for name, side in sides.items():
        for got, cpu in zip(results_of(side), wanted, strict=True):
            margin = oracle.TOLERANCE["float16"] * float(np.abs(cpu).max())
            np.testing.assert_allclose(got, cpu, 0, margin, err_msg=f"{name} against the CPU")
    return [
        best_seconds([lambda run=run, b=backward: run(b) for run, _ in sides.values()], rounds)
        for backward in (False, True)
    ]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128])
    options = parser.parse_args()
    spconv, (name, points) = peer.load(options.inputs), load_points(options)
    voxels, cpu = rotated_batch(points, ITEMS), Device(_kernels.Backend.cpu(8))
    pairs = len(cpu.lists(cpu.submanifold_map(voxels, cube(3, 3)))[1])
    print(f"{ITEMS} rotated copies of {name}: {len(voxels):,} voxels, {pairs:,} pairs")
    ceiling = cublas_flops() if peer.has_torch() else None
    print(f"dense cuBLAS: {ceiling / 1e12:.0f} TFLOP/s" if ceiling else "cuBLAS: skipped, no torch")

    rows = []
    for width in options.widths:
        times = compare(voxels, width, spconv, options.rounds)
        for kind, products, (ours, *other) in zip(("", " + backward"), (1, 3), times, strict=True):
            flops = products * 2 * pairs * width**2 / ours
            row = [f"forward{kind}, {width}", f"{ours * 1e3:.3f}"]
            row.append(f"{other[0] * 1e3:.3f} ({other[0] / ours:.2f}x)" if other else "skipped")
            rows.append([*row, f"{flops / ceiling:.1%}" if ceiling else "skipped"])
    print_table(["ms, map included", "ours", "spconv-triton", "our share of cuBLAS"], rows)


if __name__ == "__main__":
    main()
