"""`sc.Model` keeps clouds whole, and a plain Keras model refuses to cut them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import zoo
from helpers import BAD_INPUT, assert_close, run_python

import tf_sparseconv as sc

CUBE = sc.offsets.cube(3, 3)


def smoothed(x):
    return sc.nn.pool(x, CUBE, reduce="mean").features


def model_of(function, base=keras.Model):
    class Wrapped(base):
        def call(self, batch):
            return function(batch)

    model = Wrapped()
    model.jit_compile = False  # on a GPU, Keras would turn it on
    return model


def places(batch):
    return tf.cast(batch["coordinates"][:, 1:], tf.float32)


def scattered(batch):
    cells = batch["coordinates"] + [0, 2, 2, 2]
    return tf.scatter_nd(cells, batch["features"], [2, 4, 4, 4, 4])


def by_manager(batch):
    manager = sc.CoordinateManager(batch["coordinates"])
    return sc.SparseTensor.from_manager(batch["features"], manager, 1)


def by_tf_sparse(batch):
    cells = tf.cast(batch["coordinates"] + [0, 2, 2, 2], tf.int64)
    sparse = tf.SparseTensor(
        tf.pad(cells, [[0, 0], [0, 1]]), batch["features"][:, 0], [2, 4, 4, 4, 1]
    )
    return sc.SparseTensor.from_tf_sparse(sparse)


OPEN3D = sc.layers.SparseConv(2, [3, 3, 3])
OPEN3D.build((None, 4))
MAKERS = {
    "constructor": lambda b: smoothed(sc.SparseTensor(b["features"], b["coordinates"])),
    "manager": lambda b: smoothed(by_manager(b)),
    "ragged": lambda b: smoothed(
        sc.SparseTensor.from_ragged([b["features"]], [b["coordinates"][:, 1:]], duplicates="sum")
    ),
    "dense": lambda b: smoothed(sc.SparseTensor.from_dense(scattered(b))),
    "tf.sparse": lambda b: smoothed(by_tf_sparse(b)),
    "points": lambda b: smoothed(sc.PointTensor(b["features"], places(b)).voxelize()),
    "open3d": lambda b: OPEN3D(b["features"], places(b), places(b), 1.0),
}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("maker", MAKERS)
def test_no_way_of_making_a_tensor_lets_keras_cut_it(rng, maker, eager):
    batch, plain = zoo.voxel_batch(rng, count=90), model_of(MAKERS[maker])
    plain.run_eagerly = eager
    with pytest.raises(ValueError, match="cut clouds apart. Use sc.Model"):
        plain.predict(batch, verbose=0)
    expected = MAKERS[maker](tf.nest.map_structure(tf.constant, batch))
    assert_close(model_of(MAKERS[maker], sc.Model).predict(batch, verbose=0), expected, 1e-6)


def test_a_trace_from_before_does_not_let_keras_cut(rng):
    batch = zoo.voxel_batch(rng, count=90)
    specs = {key: tf.TensorSpec([None, 4], value.dtype) for key, value in batch.items()}
    model = model_of(tf.function(MAKERS["constructor"], input_signature=[specs]))
    model(batch)
    with pytest.raises(ValueError, match="cut clouds apart"):
        model.predict(batch, verbose=0)


def test_cut_validation_data_is_refused_before_training(rng):
    batch = zoo.voxel_batch(rng, count=90)
    inputs = sc.Input(4)
    model = keras.Model(inputs, sc.layers.Conv3D(4, 3)(sc.layers.ToSparse()(inputs)))
    model.compile("sgd", "mse")
    labelled = batch, batch["features"]
    with pytest.raises(ValueError, match="cut clouds apart"):
        model.fit(*labelled, batch_size=999, validation_data=labelled, validation_batch_size=9)
    assert model.optimizer.iterations == 0


def from_latents(latents):
    seeds = tf.pad(tf.range(tf.shape(latents)[0])[:, tf.newaxis], [[0, 0], [0, 3]])
    return sc.SparseTensor(latents, seeds)


def from_padded(cells):
    items = tf.RaggedTensor.from_tensor(cells)
    return sc.SparseTensor.from_ragged(items, tf.cast(items * 9, tf.int32), duplicates="mean")


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (sc.SparseTensor.from_dense, (3, 3, 3, 2)),
        (lambda flat: sc.SparseTensor.from_dense(tf.reshape(flat, [-1, 3, 3, 3, 2])), (54,)),
        (from_padded, (5, 3)),
        (from_latents, (6,)),
    ],
)
def test_keras_may_still_batch_arrays_whose_rows_are_whole_items(rng, make, shape):
    def pooled(items):
        return sc.nn.global_pool(sc.nn.pool(make(items), CUBE))

    items = rng.random((70, *shape), np.float32)
    for base in (keras.Model, sc.Model):
        assert_close(model_of(pooled, base).predict(items, verbose=0), pooled(items), 1e-6)


def test_the_guard_fails_closed_on_a_keras_that_it_cannot_read(rng):
    names = {"__name__": "keras.of_the_future"}
    exec("def predict(self, data): return self(data)", names)
    with pytest.raises(RuntimeError, match="cannot tell how Keras .* feeds this model"):
        names["predict"](model_of(MAKERS["constructor"]), zoo.voxel_batch(rng))


def test_another_back_end_is_refused_by_name():
    code = """
        import pytest
        with pytest.raises(ImportError, match="but Keras uses 'jax'. Set KERAS_BACKEND"):
            import tf_sparseconv
    """
    run_python(code, KERAS_BACKEND="jax")


class Pieces(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


class Loader:
    """Can be iterated again, as PyTorch's loaders can."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return (list(each) for each in self.batches)


def regressor():
    keras.utils.set_random_seed(0)
    inputs = sc.Input(4)
    model = sc.Model(inputs, sc.layers.Conv3D(4, 3)(sc.layers.ToSparse()(inputs)))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


@pytest.mark.parametrize("feed", [list, iter, Pieces, Loader])
def test_any_iterable_of_batches(rng, feed):
    inputs = [zoo.voxel_batch(rng, count=count) for count in (90, 5, 50)]
    batches = [(each, each["features"]) for each in inputs]
    model, stepped = regressor(), regressor()
    model.fit(feed(batches), validation_data=feed(batches), shuffle=False, verbose=0)
    for batch in batches:
        stepped.train_on_batch(*batch)
    assert_close(model.weights[0], stepped.weights[0], 1e-6)
    expected = np.concatenate([model(each) for each in inputs])
    assert_close(model.predict(feed(batches), verbose=0), expected, 1e-6)
    errors = expected - np.concatenate([labels for _, labels in batches])
    assert_close(model.evaluate(feed(batches), verbose=0), np.mean(errors**2), 1e-5)


def test_other_forms_of_input(rng):
    first, second = (zoo.voxel_batch(rng, count=count) for count in (90, 50))
    model, x = regressor(), sc.SparseTensor(**first)
    both = np.concatenate([model(first), model(second)])
    for unlabelled in ([first, second], (each for each in (first, second))):
        assert_close(model.predict(unlabelled, verbose=0), both, 1e-6)
    assert_close(model.predict({**first, "unused": np.ones(3)}, verbose=0), model(first), 1e-6)

    on_tensors = model_of(smoothed, sc.Model)
    assert_close(on_tensors.predict(x, verbose=0), smoothed(x), 0)
    assert_close(on_tensors.predict([x, x], verbose=0), tf.tile(smoothed(x), [2, 1]), 0)

    on_lists = model_of(lambda parts: smoothed(sc.SparseTensor(*parts)), sc.Model)
    assert_close(on_lists.predict(list(first.values()), verbose=0), smoothed(x), 0)

    inputs = [sc.Input(4, name=name) for name in "ab"]
    of_two = sc.Model(inputs, sc.layers.Union()([sc.layers.ToSparse()(each) for each in inputs]))
    assert_close(of_two.predict([first, second], verbose=0), x + sc.SparseTensor(**second), 0)


def test_what_cannot_be_whole_is_refused(rng):
    model, batch = regressor(), zoo.voxel_batch(rng)
    halves = {**batch, "coordinates": batch["coordinates"] + 0.5}
    for call, message in [
        (lambda: model.fit(batch, batch["features"], validation_split=0.5), "validation_split: "),
        (lambda: model.fit(iter([(batch, batch["features"])]), epochs=2), "spent after one epoch"),
        (lambda: model.predict(iter([])), "x: has no batches"),
        (lambda: model.predict([batch, halves], verbose=0), "float64 where the first has int32"),
        (lambda: model(halves), "coordinates: expected integers"),
    ]:
        with pytest.raises(BAD_INPUT, match=message):
            call()


def test_a_plain_functional_model_refuses_coordinates_that_keras_has_changed(rng):
    model, batch = regressor(), zoo.voxel_batch(rng)
    model = keras.Model(model.input, model.output)
    for call in (model, model.predict_on_batch):
        whole = {**batch, "coordinates": np.float32(batch["coordinates"])}
        assert_close(call(whole), model(batch), 1e-6)
        for shift in (np.float32(0.5), np.int64(2**32)):
            with pytest.raises(BAD_INPUT, match="coordinates: Keras cast them to int32"):
                call({**batch, "coordinates": batch["coordinates"] + np.array([shift])})


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_only_features_are_narrowed(rng, policy):
    keras.config.set_dtype_policy(policy)
    batch = {"features": rng.random((50, 2)), "xyz": 6_277_500 + rng.random((50, 3))}

    def cells(batch):
        assert batch["features"].dtype == keras.config.dtype_policy().compute_dtype
        return sc.PointTensor(batch["features"], batch["xyz"], voxel_size=0.25).voxelize().C[:, 1:]

    expected = sc.data.quantize(batch["xyz"], 0.25).coordinates
    np.testing.assert_array_equal(model_of(cells, sc.Model).predict(batch, verbose=0), expected)
    with pytest.raises(BAD_INPUT, match="Keras narrows float64 inputs.*sc.Model"):
        model_of(cells)(batch)


def test_keras_may_not_round_padded_positions(rng):
    def cells(clouds):
        positions = tf.reshape(clouds, [-1, 3])
        return sc.PointTensor(tf.ones_like(positions), positions).voxelize().F

    inputs = keras.Input((5, 3), dtype="float64")
    model = keras.Model(inputs, keras.layers.Lambda(cells, dtype="float64")(inputs))
    model.jit_compile = False
    with pytest.raises(ValueError, match="rounds arrays of positions"):
        model.predict(rng.random((2, 5, 3)), verbose=0)


def test_open3d_refuses_narrowed_positions(rng):
    batch = zoo.open3d_batch(rng)
    far = {**batch, "positions": np.float64(batch["positions"]) / 2 + 6_277_500}

    def convolved(batch):
        return OPEN3D(batch["features"], batch["positions"], batch["positions"], 0.25)

    with pytest.raises(BAD_INPUT, match="Keras narrows float64 inputs"):
        model_of(convolved)(far)
    assert_close(model_of(convolved, sc.Model)(far), convolved(far), 0)


def test_xla_is_off_or_the_error_names_the_cure(rng):
    """The request stands for Keras's default on a GPU. No layer of ours is there to stop it."""
    batch = zoo.voxel_batch(rng)
    ours, plain = (model_of(MAKERS["constructor"], base) for base in (sc.Model, keras.Model))
    with pytest.warns(UserWarning, match="jit_compile"):
        ours.compile(jit_compile=True)
    plain.compile(jit_compile=True)
    with pytest.raises(ValueError, match="sc.Model .* or pass jit_compile=False"):
        plain.predict_on_batch(batch)
    plain.compile(jit_compile=False)
    assert_close(plain.predict_on_batch(batch), ours.predict_on_batch(batch), 0)
