"""Sparse convolution for TensorFlow and Keras."""

from importlib.metadata import version as _version
from pkgutil import extend_path as _extend_path

# Run from a checkout after `pip install .`, this finds the native parts in the installed copy.
__path__ = _extend_path(__path__, __name__)

from . import _library  # noqa: F401, I001  (first, because it checks the installation)
from . import (
    convert,
    data,
    distribute,
    io,
    layers,
    losses,
    metrics,
    models,
    nn,
    offsets,
    ops,
    serving,
)
from ._guards import install as _install_guards
from ._predict_points import predict_points
from ._tensors import (
    CoordinateManager,
    KernelMap,
    PointTensor,
    SparseTensor,
    align,
    coordinates,
    features,
    positions,
    with_features,
)
from ._trainer import Model, Sequential
from .layers._inputs import Input, PointInput
from . import scans  # last, because it uses the names above

_install_guards()

__version__ = _version("tf-sparseconv")

__all__ = [
    "CoordinateManager",
    "Input",
    "KernelMap",
    "Model",
    "PointInput",
    "PointTensor",
    "Sequential",
    "SparseTensor",
    "align",
    "convert",
    "coordinates",
    "data",
    "distribute",
    "features",
    "io",
    "layers",
    "losses",
    "metrics",
    "models",
    "nn",
    "offsets",
    "ops",
    "positions",
    "predict_points",
    "scans",
    "serving",
    "with_features",
]
