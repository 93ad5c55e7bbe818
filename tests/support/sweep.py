"""One small network, written in every way, and every way of using it."""

import copy
import itertools
import pickle

import keras
import numpy as np
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close

import tf_sparseconv as sc

L, VOXEL, RATE = sc.layers, 0.25, 0.1
register = keras.saving.register_keras_serializable("sweep")


def tensor_of(batch):
    if "coordinates" in batch:
        return sc.SparseTensor(batch["features"], batch["coordinates"])
    options = {"batch_index": batch["batch_index"], "voxel_size": VOXEL}
    return sc.PointTensor(batch["features"], batch["positions"], **options)


def reference(batch, kernel, bias, matrix, offset):
    """The network, without Keras."""
    x = tensor_of(batch)
    voxels = x if "coordinates" in batch else x.voxelize()
    y = sc.nn.conv(voxels, kernel, sc.offsets.cube(3, 3)) + bias
    y = y if "coordinates" in batch else x.devoxelize(y)
    return tf.tanh(y.features) @ matrix + offset


@register
class Construct(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.autocast = False

    def call(self, batch):
        return tensor_of(batch)


@register
class Body(keras.layers.Layer):
    def __init__(self, on_points, **kwargs):
        super().__init__(**kwargs)
        self.on_points, self.conv = on_points, L.Conv3D(3, 3, activation="tanh")
        self.down, self.up = L.Voxelize(), L.Devoxelize()

    def build(self, shape):
        self.conv.build(shape)

    def call(self, x):
        return self.up([self.conv(self.down(x)), x]) if self.on_points else self.conv(x)


def entry_layer(on_points, constructs):
    return Construct() if constructs else L.ToPoints(VOXEL) if on_points else L.ToSparse()


class WithConfig(keras.Model):
    """Unlike `sc.Model`, it would not save its constructor's arguments by itself."""

    def get_config(self):
        names = [name for name in ("on_points", "constructs", "where") if hasattr(self, name)]
        return {name: getattr(self, name) for name in names}


def subclasses(functional):
    base = sc.Model if functional is sc.Model else WithConfig

    def register(cls):  # with Keras, and where pickle looks
        cls.__name__ = cls.__qualname__ = f"{cls.__name__}{base.__name__}"
        globals()[cls.__name__] = cls
        return keras.saving.register_keras_serializable("sweep")(cls)

    @register
    class Subclassed(base):
        """`where` its layers are made: in "init", in "build", or "nested" in a Functional model."""

        def __init__(self, on_points, constructs, where="init", **kwargs):
            super().__init__(**kwargs)
            self.on_points, self.constructs, self.where = on_points, constructs, where
            if where != "build":
                self.make_layers()

        def make_layers(self):
            self.entry = tensor_of if self.constructs else entry_layer(self.on_points, False)
            self.body, self.head = Body(self.on_points), keras.layers.Dense(2)
            if self.where == "nested":
                rows = keras.Input((4,))
                self.body = functional(rows, self.body(rows))

        def call(self, batch):
            return self.head(self.body(self.entry(batch))).F

    @register
    class MadeInBuild(Subclassed):
        def build(self, shapes):
            self.make_layers()

    @register
    class Reader(base):
        """Is given one of our tensors, and reads its attributes."""

        def __init__(self, on_points, **kwargs):
            super().__init__(**kwargs)
            self.body, self.head = Body(on_points), keras.layers.Dense(2)

        def call(self, x):
            return self.head(self.body(x.with_features(x.F)).F)

    @register
    class Outer(base):
        def __init__(self, on_points, constructs, **kwargs):
            super().__init__(**kwargs)
            self.on_points, self.constructs = on_points, constructs
            self.entry, self.inner = entry_layer(on_points, constructs), Reader(on_points)

        def call(self, batch):
            return self.inner(self.entry(batch))

    return Subclassed, MadeInBuild, Reader, Outer


BASES = {"sc": (sc.Model, sc.Sequential), "keras": (keras.Model, keras.Sequential)}
SUBCLASSES = {name: subclasses(model) for name, (model, _) in BASES.items()}
STYLES = [
    *("functional", "sequential", "subclassed", "made_in_build"),
    *("functional_in_subclassed", "subclassed_in_functional", "subclassed_in_subclassed"),
]
WAYS = list(itertools.product(STYLES, BASES, ["entry_layer", "constructor"]))


def write(style, base, entry, on_points):
    (model, sequential), (subclassed, made_in_build, _, outer) = BASES[base], SUBCLASSES[base]
    options = on_points, entry == "constructor"
    inputs, first = (sc.PointInput if on_points else sc.Input)(4), entry_layer(*options)
    others = Body(on_points), keras.layers.Dense(2), L.ToFeatures()
    return {
        "functional": lambda: model(inputs, others[2](others[1](others[0](first(inputs))))),
        "sequential": lambda: sequential([first, *others]),
        "subclassed": lambda: subclassed(*options),
        "made_in_build": lambda: made_in_build(*options, where="build"),
        "functional_in_subclassed": lambda: subclassed(*options, where="nested"),
        # Keras gives a plain subclass only placeholders there, so that one must be an sc.Model.
        "subclassed_in_functional": lambda: model(
            inputs, SUBCLASSES["sc"][2](on_points)(first(inputs))
        ),
        "subclassed_in_subclassed": lambda: outer(*options),
    }[style]()


def make_batch(rng, on_points, count):
    if on_points:
        return zoo.point_batch(rng, count=count)
    return zoo.voxel_batch(rng, count=count)


def uses(model, make, batch, folder):
    """Each gives the outputs for `batch`, which has more than Keras's 32 rows."""

    def from_file():
        model.save(folder / "model.keras")
        return keras.saving.load_model(folder / "model.keras")(batch)

    def from_weights():
        model.save_weights(folder / "model.weights.h5")
        other = make()
        other(batch)
        other.load_weights(folder / "model.weights.h5")
        return other(batch)

    def served():
        options = {}
        if type(model) is keras.Sequential:  # Keras knows no inputs for it
            specs = {k: tf.TensorSpec([None, *v.shape[1:]], v.dtype) for k, v in batch.items()}
            options["input_signature"] = [specs]
        model.export(folder / "served", verbose=False, **options)
        loaded = tf.saved_model.load(folder / "served")
        return loaded.serve(batch)

    return {
        "call": lambda: model(batch),
        "predict": lambda: model.predict(batch, verbose=0),
        "dataset": lambda: model.predict(tf.data.Dataset.from_tensors(batch), verbose=0),
        "one slice": lambda: model.predict(batch, batch_size=999, verbose=0),
        "file": from_file,
        "deepcopy": lambda: copy.deepcopy(model)(batch),
        "pickle": lambda: pickle.loads(pickle.dumps(model))(batch),
        "weights": from_weights,
        "served": served,
    }


def check_fit(model, batch, rng):
    """One step changes the weights as the reference's gradient says."""
    weights = [tf.Variable(each) for each in model.get_weights()]
    targets = rng.normal(size=(len(batch["features"]), 2)).astype(np.float32)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((reference(batch, *weights) - targets) ** 2)
    model.compile(keras.optimizers.SGD(RATE), "mse")
    assert_close(model.fit(batch, targets, verbose=0).history["loss"][0], loss, 1e-5)
    for new, old, slope in zip(model.weights, weights, tape.gradient(loss, weights), strict=True):
        assert_close(new, old - RATE * slope, 1e-5)


def refused_uses(style, base, entry, on_points, rng, folder):
    """Checks each use, and names those that fail. Their errors must name `sc.Model` as the cure."""
    refused = set()

    def attempt(name, use):
        try:
            use()
        except BAD_INPUT as error:
            if base == "sc" or "sc.Model" not in str(error):
                raise
            refused.add(name)

    def make():
        return write(style, base, entry, on_points)

    model, batch = make(), make_batch(rng, on_points, 90)
    attempt("everything", lambda: model(make_batch(rng, on_points, 20)))
    if refused:
        return refused
    model.set_weights([rng.normal(size=each.shape) for each in model.weights])
    expected = reference(batch, *model.get_weights())
    for name, use in uses(model, make, batch, folder).items():
        attempt(name, lambda use=use: assert_close(use(), expected, 1e-5))
    attempt("fit", lambda: check_fit(model, batch, rng))
    return refused
