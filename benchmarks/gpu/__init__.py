"""The benchmarks of `make gpu-check`. They run on the module `_kernels`, without TensorFlow."""
