"""Where our tensors meet a Keras that knows nothing of clouds."""

from . import loading

loading.refuse_lost_weights()
