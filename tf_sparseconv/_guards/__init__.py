"""What protects the users of a plain `keras.Model`, and of Keras's own ops, from wrong results.

Only this package reads the call stack or patches Keras. The library calls it through `_keras.hook`.
"""

from .._keras import hook
from . import callers, feeding, loading


class _Guard(hook.Guard):
    refuse_cut_clouds = staticmethod(feeding.refuse_cut_clouds)
    refuse_xla = staticmethod(feeding.refuse_xla)
    refuse_narrowed = staticmethod(feeding.refuse_narrowed)
    refuse_cast = staticmethod(feeding.refuse_cast)
    export_guesses_types = staticmethod(feeding.export_guesses_types)
    is_training = staticmethod(callers.is_training)
    is_slicing = staticmethod(callers.is_slicing)
    stock_call = staticmethod(callers.stock_call)


def install() -> None:
    hook.install(_Guard())
    loading.refuse_lost_weights()
