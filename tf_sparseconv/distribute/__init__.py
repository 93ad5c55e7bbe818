"""Training on several devices or machines, with another number of rows on each.

    strategy = tf.distribute.MirroredStrategy()  # or MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = sc.models.MinkUNet(4, 20)
        model.compile("adam", loss)
    sc.distribute.fit(model, batches, epochs=10)

`sc.Model.fit` does this by itself. These functions do it for any `keras.Model`.

A step gives each replica one whole batch, and changes the weights as one device would on those
batches joined. For that, batch normalisation must be `synchronized`, as it is in `sc.models`.

A `MultiWorkerMirroredStrategy` must be made before any other TensorFlow op runs, and every worker
must make the same calls. All end with the same weights, so only one should write files.
"""

from ._fit import evaluate, fit

__all__ = ["evaluate", "fit"]
