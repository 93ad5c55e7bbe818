"""What TensorFlow's own ops do in a network: by small CUDA kernels, or on the CPU by NumPy."""

import _kernels
import numpy as np
from device import float_type


def stock_ops_for(backend, dtype):
    return (_OnCuda if isinstance(backend, _kernels.CudaBackend) else _ByNumPy)(backend, dtype)


class _OnCuda:
    def __init__(self, backend, dtype):
        self.backend, self.type = backend, float_type(dtype)

    def copy_columns(self, source, source_byte, target, target_byte, width):
        start, to = source.block.at(source_byte), target.block.at(target_byte)
        self.backend.copy_columns(start, source.pitch, source.count, width, to, target.pitch)

    def relu_gradient(self, y, result):
        size = y.count * y.channels
        self.backend.relu_gradient(self.type, y.gradient.pointer, y.pointer, size, result.pointer)

    def cross_entropy_gradient(self, x, labels, scale):
        self.backend.cross_entropy_gradient(
            self.type, x.pointer, labels, x.count, x.channels, scale, x.gradient.pointer
        )

    def blend(self, vectors, keep, take):
        self.backend.blend(vectors.values.at(0), keep, vectors.twins.at(0), take, vectors.size)


class _ByNumPy:
    def __init__(self, backend, dtype):
        self.backend, self.dtype = backend, dtype

    def _read(self, pointer, shape, dtype):
        values = np.empty(shape, dtype)
        self.backend.read(pointer, values)
        return values

    def _features(self, x):
        return self._read(x.pointer, (x.count, x.channels), self.dtype)

    def copy_columns(self, source, source_byte, target, target_byte, width):
        given, result = (self._features(each).view(np.uint8) for each in (source, target))
        result[:, target_byte : target_byte + width] = given[:, source_byte : source_byte + width]
        self.backend.write(result, target.pointer)

    def relu_gradient(self, y, result):
        self.backend.write(self._features(y.gradient) * (self._features(y) > 0), result.pointer)

    def cross_entropy_gradient(self, x, labels, scale):
        powers = np.exp(self._features(x).astype(np.float64))
        wanted = np.eye(x.channels)[self._read(labels, x.count, np.int32)]
        gradient = scale * (powers / powers.sum(axis=1, keepdims=True) - wanted)
        self.backend.write(gradient.astype(self.dtype), x.gradient.pointer)

    def blend(self, vectors, keep, take):
        blocks = vectors.values.at(0), vectors.twins.at(0)
        values, twins = (self._read(each, vectors.size, np.float32) for each in blocks)
        self.backend.write(keep * values + take * twins, blocks[0])
