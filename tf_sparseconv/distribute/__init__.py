"""Training on several devices or machines, each of which may get a different number of rows.

    strategy = tf.distribute.MirroredStrategy()  # or MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = sc.models.MinkUNet(4, 20)
        model.compile("adam", loss)
    sc.distribute.fit(model, batches, epochs=10)

`sc.Model.fit` does this by itself. These functions do it for any `keras.Model`.

A step gives each replica one whole batch. It changes the weights just as one device would if it
were given all those batches joined into one. Keras's own batch normalisation needs
`synchronized=True` for that, which ours has by default.

A `MultiWorkerMirroredStrategy` must be made before any other TensorFlow op runs, and every worker
must make the same calls. All end with the same weights, so only one should write files.
"""

from ._fit import evaluate, fit

__all__ = ["evaluate", "fit"]
