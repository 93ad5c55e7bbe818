"""Adam, AdamW and SGD in one op for each variable.

Keras leaves it to XLA to fuse an update's many small ops, but XLA cannot run ours. TensorFlow has
fused kernels of the same formulas, which need no XLA.
"""

from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .._keras.private import optimizer_slot, replace_optimizer_step


class _Rates(NamedTuple):
    """What all variables share in a step."""

    plain: tf.Tensor
    corrected: tf.Tensor  # float32, with Adam's correction for its moments' start at 0


def fuse_update(optimizer: keras.Optimizer) -> None:
    """Others, and subclasses, keep Keras's update."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW, keras.optimizers.SGD):
        replace_optimizer_step(optimizer, partial(_rates, optimizer), partial(_update, optimizer))


def _rates(optimizer: keras.Optimizer, learning_rate: Any) -> _Rates:
    plain = tf.convert_to_tensor(learning_rate)
    corrected = tf.cast(plain, tf.float32)
    if isinstance(optimizer, keras.optimizers.Adam):
        # On a GPU, TensorFlow compiles these ops at run time, and fails without CUDA's libdevice.
        with tf.device("CPU"):
            step = tf.cast(optimizer.iterations + 1, tf.float32)
            correction = tf.sqrt(1 - optimizer.beta_2**step) / (1 - optimizer.beta_1**step)
        corrected *= correction
    return _Rates(plain, corrected)


def _update(
    optimizer: keras.Optimizer, gradient: Any, variable: tf.Variable, rates: _Rates, decays: bool
) -> None:
    if decays:
        decay, rate = (tf.cast(x, variable.dtype) for x in (optimizer.weight_decay, rates.plain))
        variable.assign_sub(variable * (decay * rate), read_value=False)
    if variable.dtype != tf.float32 or isinstance(gradient, tf.IndexedSlices):
        type(optimizer).update_step(optimizer, gradient, variable, rates.plain)
        return
    apply = _adam if isinstance(optimizer, keras.optimizers.Adam) else _sgd
    apply(optimizer, tf.cast(gradient, tf.float32), variable, rates.corrected)


def _adam(adam: keras.Optimizer, gradient: tf.Tensor, variable: tf.Variable, rate: Any) -> None:
    op, slots = tf.raw_ops.ResourceApplyAdam, {"m": "_momentums", "v": "_velocities"}
    if adam.amsgrad:
        op, slots["vhat"] = tf.raw_ops.ResourceApplyAdamWithAmsgrad, "_velocity_hats"
    op(
        var=variable.handle,
        grad=gradient,
        lr=rate,
        beta1_power=0.0,  # the rate is corrected already
        beta2_power=0.0,
        beta1=float(adam.beta_1),
        beta2=float(adam.beta_2),
        epsilon=float(adam.epsilon),
        **{key: optimizer_slot(adam, name, variable).handle for key, name in slots.items()},
    )


def _sgd(sgd: keras.Optimizer, gradient: tf.Tensor, variable: tf.Variable, rate: Any) -> None:
    if not sgd.momentum:
        tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=gradient)
        return
    tf.raw_ops.ResourceApplyKerasMomentum(
        var=variable.handle,
        accum=optimizer_slot(sgd, "momentums", variable).handle,
        lr=rate,
        grad=gradient,
        momentum=float(sgd.momentum),
        use_nesterov=sgd.nesterov,
    )
