"""Adam, AdamW and SGD in one op for each variable.

Keras leaves it to XLA to fuse an update's many small ops, but XLA cannot run ours. TensorFlow has
fused kernels of the same formulas, which need no XLA.
"""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .._keras.private import UpdatesAtOnce, has_weight_decay, optimizer_slot

# Others, and subclasses, keep Keras's update.
FUSED_KINDS = (keras.optimizers.Adam, keras.optimizers.AdamW, keras.optimizers.SGD)


class _Rates(NamedTuple):
    """What all variables share in a step."""

    plain: tf.Tensor
    corrected: tf.Tensor  # float32, with Adam's correction for its moments' start at 0
    of_adam: dict[str, tf.Tensor]  # by the names that the op gives them


class FusedUpdates(UpdatesAtOnce):
    def update_all(self, grads: Any, variables: list[tf.Variable], learning_rate: Any) -> None:
        rates = _rates(self, learning_rate)
        for gradient, variable in zip(grads, variables, strict=True):
            _update(self, gradient, variable, rates)


def _rates(optimizer: keras.Optimizer, learning_rate: Any) -> _Rates:
    plain = tf.convert_to_tensor(learning_rate)
    corrected = tf.cast(plain, tf.float32)
    if not isinstance(optimizer, keras.optimizers.Adam):
        return _Rates(plain, corrected, {})
    settings = optimizer.beta_1, optimizer.beta_2, optimizer.epsilon  # each may be a variable
    beta_1, beta_2, epsilon = (tf.cast(each, tf.float32) for each in settings)
    # On a GPU, TensorFlow compiles these ops at run time, and fails without CUDA's libdevice.
    with tf.device("CPU"):
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        correction = tf.sqrt(1 - beta_2**step) / (1 - beta_1**step)
    of_adam = {"beta1": beta_1, "beta2": beta_2, "epsilon": epsilon}
    return _Rates(plain, corrected * correction, of_adam)


def _update(
    optimizer: keras.Optimizer, gradient: Any, variable: tf.Variable, rates: _Rates
) -> None:
    if has_weight_decay(optimizer, variable):
        decay, rate = (tf.cast(x, variable.dtype) for x in (optimizer.weight_decay, rates.plain))
        variable.assign_sub(variable * (decay * rate), read_value=False)
    if variable.dtype != tf.float32 or isinstance(gradient, tf.IndexedSlices):
        optimizer.update_step(gradient, variable, rates.plain)
        return
    apply = _adam if isinstance(optimizer, keras.optimizers.Adam) else _sgd
    apply(optimizer, tf.cast(gradient, tf.float32), variable, rates)


def _adam(adam: keras.Optimizer, gradient: tf.Tensor, variable: tf.Variable, rates: _Rates) -> None:
    op, slots = tf.raw_ops.ResourceApplyAdam, {"m": "_momentums", "v": "_velocities"}
    if adam.amsgrad:
        op, slots["vhat"] = tf.raw_ops.ResourceApplyAdamWithAmsgrad, "_velocity_hats"
    op(
        var=variable.handle,
        grad=gradient,
        lr=rates.corrected,
        beta1_power=0.0,  # the rate is corrected already
        beta2_power=0.0,
        **rates.of_adam,
        **{key: optimizer_slot(adam, name, variable).handle for key, name in slots.items()},
    )


def _sgd(sgd: keras.Optimizer, gradient: tf.Tensor, variable: tf.Variable, rates: _Rates) -> None:
    rate = rates.corrected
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
