"""MinkUNet18 on a back end, with the calls that TensorFlow's fused graph makes of it."""

import _kernels
import numpy as np
from device import Device, encode, filled, float_type
from harness import cube

from benchmarks.inputs import CLASSES, unet_widths

from .stock_ops import stock_ops_for

EPSILON, MOMENTUM, LEARNING_RATE = 1e-5, 0.9, 1e-3
_OFFSETS = {size: cube(size, 3).ravel().tolist() for size in (1, 2, 3, 5)}


def loss_scale(rows):
    """Keeps the gradients of the mean loss within float16's range."""
    return rows / 64


class Rows:
    """Features on the voxels of tensor stride `2**level`. Their memory goes when they do."""

    def __init__(self, net, count, channels, level):
        self.count, self.channels, self.level = count, channels, level
        self.pitch = channels * net.value_bytes
        self.block = _kernels.Bytes(net.backend, count * self.pitch)
        self.pointer, self.gradient = self.block.at(0), None


class Vectors:
    """Named float32 arrays in one block, so that one launch updates all, and a twin block."""

    def __init__(self, backend, capacity):
        self.backend, self.size, self.pointers, self.shapes = backend, 0, {}, {}
        self.values, self.twins = (_kernels.Bytes(backend, 4 * capacity) for _ in range(2))

    def get(self, name, initial):
        """Pointers to the array and to its twin. `initial()` gives its first values."""
        if name not in self.pointers:
            values = encode(initial(), "float32")
            assert values.size % 4 == 0
            assert 4 * (self.size + values.size) <= self.values.size
            self.pointers[name] = self.values.at(4 * self.size), self.twins.at(4 * self.size)
            self.size, self.shapes[name] = self.size + values.size, values.shape
            self.backend.write(values, self.pointers[name][0])
        return self.pointers[name]

    def read(self, name, twin=False):
        values = np.empty(self.shapes[name], np.float32)
        self.backend.read(self.pointers[name][twin], values)
        return values


class UNet:
    """The twins of its weights are their gradients, and those of its statistics a batch's own."""

    def __init__(self, backend, inputs, dtype, width=1.0):
        self.backend, self.inputs, self.dtype, self.width = backend, inputs, dtype, width
        self.type, self.value_bytes = float_type(dtype), np.dtype(dtype).itemsize
        self.stock, self.device = stock_ops_for(backend, dtype), Device(backend)
        self.weights = Vectors(backend, int(22e6 * width**2 + 1e5))
        self.statistics = Vectors(backend, int(2e4 * width))
        self.coordinates = self.device.array(inputs.coordinates)
        self.labels = self.device.put(inputs.labels(), "int32")
        self.features = Rows(self, inputs.rows, 4, 0)
        backend.write(encode(inputs.normal("x", inputs.rows, 4), dtype), self.features.pointer)
        self.manager = self.tape = None

    def infer(self):
        return self._forward()

    def train(self):
        """One step of SGD. Gives the logits from before it."""
        self.tape = []
        logits = self._forward()
        tape, self.tape = self.tape, None
        logits.gradient, scale = self._like(logits), loss_scale(logits.count)
        self.stock.cross_entropy_gradient(logits, self.labels, scale / logits.count)
        while tape:
            tape.pop()()
        self.stock.blend(self.weights, 1, -LEARNING_RATE / scale)
        self.stock.blend(self.statistics, MOMENTUM, 1 - MOMENTUM)
        return logits

    def wait(self):
        self.backend.read(self.features.pointer, np.empty(1, np.uint8))

    def fetch(self, rows):
        values = np.empty((rows.count, rows.channels), self.dtype)
        self.backend.read(rows.pointer, values)
        return values

    def run_convolution(self, job, map_, output):
        self.backend.convolve(job, output.pointer)

    def _forward(self):
        self.manager = _kernels.Manager.create(self.backend, self.coordinates, [1] * 3, False)[0]
        stem, down, up = unet_widths(self.width)
        x, skips = self._unit(self.features, "stem", stem, 5), []
        for level, width in enumerate(down):
            skips.append(x)
            x = self._unit(x, f"down{level}", x.channels, 2, climb=1)
            x = self._stage(x, f"encoder{level}", width)
        for level, width in zip((3, 2, 1, 0), up, strict=True):
            x = self._unit(x, f"up{level}", width, 2, climb=-1)
            x = self._stage(self._join(x, skips.pop()), f"decoder{level}", width)
        bias = self.weights.get("head_bias", lambda: np.zeros(CLASSES))
        return self._convolve(x, "head", CLASSES, 1, bias=bias)

    def _stage(self, x, stage, width):
        for name in (f"{stage}_0", f"{stage}_1"):
            y = self._unit(x, f"{name}_conv1", width, 3)
            if x.channels != width:
                x = self._unit(x, f"{name}_shortcut", width, 1, relu=False)
            x = self._unit(y, f"{name}_conv2", width, 3, residual=x)
        return x

    def _unit(self, x, name, width, size, climb=0, relu=True, residual=None):
        """Convolution, normalisation, residual and ReLU."""
        gamma = self.weights.get(f"{name}_gamma", lambda: np.ones(width))
        beta = self.weights.get(f"{name}_beta", lambda: np.zeros(width))
        mean = self.statistics.get(f"{name}_mean", lambda: np.zeros(width))
        variance = self.statistics.get(f"{name}_variance", lambda: np.ones(width))
        training, norm = self.tape is not None, _kernels.Normalization()
        filled(norm, type=self.type, channels=width, epsilon=EPSILON, relu=relu, gamma=gamma[0])
        filled(norm, beta=beta[0], mean=mean[training], variance=variance[training])
        norm.residual = residual.pointer if residual else None
        if not training:
            return self._convolve(x, name, width, size, climb, then=norm)

        y = self._convolve(x, name, width, size, climb, moments=(mean[1], variance[1]))
        z = self._like(y)
        filled(norm, rows=y.count, features=y.pointer)
        self.backend.normalize(norm, z.pointer)

        def backward():
            upstream, y.gradient = z.gradient, self._like(y)
            if residual:
                upstream = self._like(z)
                self.stock.relu_gradient(z, upstream)
                self._add_gradient(residual, upstream)
                filled(norm, residual=None, relu=False)
            job = filled(_kernels.NormalizationGradient(), output_gradient=upstream.pointer)
            filled(job, through_statistics=True, features=y.gradient.pointer)
            self.backend.normalize_backward(norm, filled(job, gamma=gamma[1], beta=beta[1]))

        self.tape.append(backward)
        return z

    def _convolve(self, x, name, width, size, climb=0, bias=(None, None), then=None, moments=None):
        backend, level, transposed = self.backend, x.level + climb, climb < 0
        fine, coarse = ([2**each] * 3 for each in sorted([x.level, level]))
        map_ = self.manager.kernel_map(backend, fine, self.manager, coarse, _OFFSETS[size])
        shape = size**3, x.channels, width
        filter_ = self.weights.get(name, lambda: self.inputs.kernel(name, *shape))
        y = Rows(self, map_.outputs(transposed), width, level)

        def job(source, channels, adjoint):
            conv = map_.start_convolution(backend, transposed != adjoint)
            filled(conv, type=self.type, in_channels=source.channels, out_channels=channels)
            return filled(
                conv, features=source.pointer, filter=filter_[0], transpose_filter=adjoint
            )

        def backward():
            backend.filter_gradient(forward, y.gradient.pointer, filter_[1])
            if bias[1]:
                backend.column_sums(self.type, y.gradient.pointer, y.count, width, bias[1])
            if x is not self.features:
                gradient = self._like(x)
                self.run_convolution(job(y.gradient, x.channels, True), map_, gradient)
                self._add_gradient(x, gradient)

        forward = filled(job(x, width, False), bias=bias[0])
        if then:
            forward.then = filled(then, rows=y.count)
        if moments:
            backend.convolve_with_moments(forward, y.count, y.pointer, *moments)
        else:
            self.run_convolution(forward, map_, y)
        if self.tape is not None:
            self.tape.append(backward)
        return y

    def _join(self, left, right):
        joined = Rows(self, left.count, left.channels + right.channels, left.level)
        parts = [(left, 0), (right, left.pitch)]
        for part, start in parts:
            self.stock.copy_columns(part, 0, joined, start, part.pitch)

        def backward():
            for part, start in parts:
                gradient = self._like(part)
                self.stock.copy_columns(joined.gradient, start, gradient, 0, part.pitch)
                self._add_gradient(part, gradient)

        if self.tape is not None:
            self.tape.append(backward)
        return joined

    def _like(self, x):
        return Rows(self, x.count, x.channels, x.level)

    def _add_gradient(self, x, gradient):
        if x.gradient:
            job = filled(_kernels.Normalization(), type=self.type, rows=x.count)
            filled(job, channels=x.channels, features=gradient.pointer, residual=x.gradient.pointer)
            total = self._like(x)
            self.backend.normalize(job, total.pointer)
            gradient = total
        x.gradient = gradient
