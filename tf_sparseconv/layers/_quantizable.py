"""What lets Keras's `model.quantize("int8")` work on a convolution."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from .._keras.hook import guard
from .._keras.private import mark_quantized, replacing_weight
from .._keras.step import current_step
from .._primitives.quantized import CANNOT_TRAIN, QuantizedFilter
from ._base import Layer

_LEAST_CHANNELS = 16  # narrower layers gain no time, and their errors weigh the most


def _is_by_row(quantizer: Any) -> bool:
    """Whether it is Keras's default for activations."""
    default = keras.quantizers.AbsMaxQuantizer(axis=-1)
    is_same_kind = type(quantizer) is type(default)
    return is_same_kind and {"axis": -1} | quantizer.get_config() == default.get_config()


class QuantizableKernel(Layer):
    """For a layer with `groups`, and a `kernel` of the shape `[K, in, out]`."""

    dtype_policy: Any
    kernel_scale: Any = None

    def _add_kernel(self, shape: Sequence[int]) -> None:
        if self.quantization_mode == "int8":
            self._add_quantized_kernel(shape)
        else:
            self.kernel = self._add_parameter("kernel", shape)

    def _add_quantized_kernel(self, shape: Sequence[int]) -> None:
        fixed = {"trainable": False, "autocast": False, "initializer": "zeros"}
        self.kernel = self.add_weight(name="kernel", shape=shape, dtype="int8", **fixed)
        self.kernel_scale = self.add_weight(name="kernel_scale", shape=shape[-1:], **fixed)
        mark_quantized(self)

    def _filter(self) -> Any:
        if self.kernel_scale is None:
            return self.kernel
        if step.is_training if (step := current_step()) else guard().is_training():
            raise ValueError(f"{self.name}: {CANNOT_TRAIN}")
        return QuantizedFilter(self.kernel, self.kernel_scale)

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Keras skips a layer that raises NotImplementedError, and says so."""
        if not self.built or self.kernel_scale is not None:
            raise ValueError(f"{self.name}: is not built yet, or is quantized already.")
        own_quantizers = getattr(config, "weight_quantizer", None) is not None
        if (mode or getattr(config, "mode", None)) != "int8" or own_quantizers:
            raise NotImplementedError(f"{self.name}: can be quantized only to plain int8.")
        if self.groups > 1 or min(self.kernel.shape[1:]) < _LEAST_CHANNELS:
            raise NotImplementedError(
                f"{self.name}: stays in float, as it is narrow or has groups."
            )
        if "float64" in (self.compute_dtype, self.variable_dtype):
            raise NotImplementedError(f"{self.name}: stays in float64.")
        if config is not None and not _is_by_row(config.activation_quantizer):
            raise ValueError(
                f"{self.name}: an int8 convolution always rounds each row of its features. Leave "
                "out activation_quantizer, or pass `filters` that keep the convolutions in float."
            )
        kernel = np.asarray(self.kernel.numpy(), np.float32)
        if not np.isfinite(kernel).all():
            raise ValueError(f"{self.name}: its filter has NaN or infinite weights.")
        self._become_quantized()
        weights: tuple[Any, Any] = self.kernel, self.kernel_scale
        for weight, value in zip(weights, QuantizedFilter.of(kernel), strict=True):
            weight.assign(value)

    def _become_quantized(self) -> None:
        shape = self.kernel.shape
        policy = keras.dtype_policies.get(f"int8_from_{self.dtype_policy.name}")  # refuses float16
        with replacing_weight(self, self.kernel):
            self._add_quantized_kernel(shape)
        self.dtype_policy = policy

    def quantized_call(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """The weights decide, since a layer that its owner's constructor makes has no config."""
        keys = store.keys()  # Keras's store cannot be iterated
        if (
            self.built
            and self.kernel_scale is None
            and any(store[k].dtype == np.int8 for k in keys)
        ):
            self._become_quantized()
        super().load_own_variables(store)
