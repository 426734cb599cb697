import os
import platform
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adpatch
from adpatch.errors import DivergedError
from adpatch_plugins.fusions.concat import Concat
from adpatch_plugins.networks.vgg import Vgg

TRAINING = adpatch.Training(learning_rate=1e-3, batch_size=4, epochs=3)


class Normalised(adpatch.KerasNetwork):
    def build(self, shape):
        import keras

        inputs = keras.Input((*shape, 1))
        x = adpatch.layers.Conv3D(3, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.1))(inputs)
        x = keras.layers.BatchNormalization(momentum=0.5)(x)
        x = keras.layers.Dropout(0.4)(keras.layers.Flatten(name="features")(x))
        outputs = keras.layers.Dense(2, "softmax", kernel_regularizer=keras.regularizers.L1(0.01))(x)
        return keras.Model(inputs, outputs)


def subjects(count, shape=(5, 4, 6), seed=0):
    labels = (np.arange(count) % 3 == 0).astype(int)
    volumes = np.random.default_rng(seed).random((count, *shape)) + 0.1 * labels[:, None, None, None]
    return volumes.astype(np.float32), labels


def fit(network, seed=0, training=TRAINING, data=None, architecture=None):
    from adpatch.training import trainer

    data = data or subjects(10)
    shape = data[0].shape[1:]
    architecture = architecture or (repr(network), shape)
    rng = np.random.default_rng(seed)
    return trainer.fit(architecture, lambda: network.model(shape), data, subjects(5, shape, 1), training, rng)


def assert_same_weights(one, other):
    for a, b in zip(one.weights, other.weights, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("network", [Vgg(), Normalised()], ids=["dropout", "batch normalisation"])
def test_a_reused_trainer_gives_the_weights_of_a_fresh_one(network):
    other = fit(network, seed=1, training=adpatch.Training(learning_rate=0.01, batch_size=3, epochs=2))
    reused, fresh = fit(network), fit(network, architecture=object())
    assert reused.steps is other.steps
    assert fresh.steps is not reused.steps
    assert_same_weights(reused, fresh)
    assert not np.array_equal(reused.weights[0], other.weights[0])


def stock_vgg(shape):
    from keras import Input, Sequential, layers, regularizers

    model = Sequential([Input((*shape, 1))])
    for filters in (8, 16, 32, 64):
        model.add(
            layers.Conv3D(filters, 3, padding="same", activation="relu", kernel_regularizer=regularizers.L2(0.01))
        )
        model.add(layers.MaxPooling3D(2, padding="same"))
    model.add(layers.Flatten())
    for units in (1024, 128):
        model.add(layers.Dense(units, "relu"))
        model.add(layers.Dropout(0.5))
    model.add(layers.Dense(2, "softmax"))
    return model


@pytest.mark.parametrize(("network", "stock"), [(Vgg(l2=0.01), stock_vgg), (Normalised(), Normalised().build)])
def test_it_follows_keras_fit_step_for_step(network, stock):
    import keras

    from adpatch.training.backend import backend

    volumes, labels = subjects(10)
    weights = {label: len(labels) / (2 * np.sum(labels == label)) for label in (0, 1)}
    rng = np.random.default_rng(0)
    random.seed(int(rng.integers(2**31)))
    ours, theirs = network.model(volumes.shape[1:]), stock(volumes.shape[1:])
    for variable, initial in zip(theirs.variables, ours.variables, strict=True):
        variable.assign(initial)
    start = [np.array(variable) for variable in theirs.variables]
    theirs.compile(keras.optimizers.Adam(1e-3), "sparse_categorical_crossentropy", jit_compile=False)
    steps = backend.Steps(network.model(volumes.shape[1:]))
    steps.start(ours, 1e-3)
    targets = np.diag([weights[0], weights[1]]).astype(np.float32)[labels]

    order = rng.permutation(len(labels))
    for rows in np.split(order, [4, 8]):
        theirs.fit(volumes[rows, ..., None], labels[rows], class_weight=weights, shuffle=False, verbose=0)
        steps.train(backend.put(volumes[..., None]), backend.put(targets), backend.put(rows))
        for value, expected in zip(steps.snapshot(), theirs.variables, strict=True):
            np.testing.assert_allclose(value, expected, atol=2e-5)
    # The whole trainer, with its own seeding, weighting and batching, ends in the same place.
    epoch = fit(network, training=TRAINING.model_copy(update={"epochs": 1}))
    for value, expected in zip(epoch.weights, theirs.variables, strict=True):
        np.testing.assert_allclose(value, expected, atol=2e-5)
    assert np.abs(epoch.weights[0] - start[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("shape", "channels", "filters", "pool"),
    [
        ((32, 31, 32), 1, 8, 2),
        ((31, 29, 33), 1, 8, 3),
        ((5, 3, 4), 1, 8, 2),
        ((2, 1, 7), 3, 8, 2),
        ((1, 1, 1), 4, 8, 2),
        ((24, 25, 26), 8, 16, 2),
        ((3, 5, 4), 8, 16, 2),
        ((4, 3, 6), 3, 5, 2),
        ((4, 3, 5), 8, 16, 2),
    ],
)
@pytest.mark.parametrize("avx512", [True, False])
def test_conv_pool_has_the_values_and_gradients_of_stock_layers(shape, channels, filters, pool, avx512, monkeypatch):
    import keras
    import tensorflow as tf

    monkeypatch.setattr("adpatch.training.cpu_convolution.PADS_FAST", avx512)
    inputs = tf.constant(np.random.default_rng(0).normal(size=(13, *shape, channels)), tf.float32)
    ours = adpatch.layers.ConvPool(filters, pool, bias_initializer="random_normal")
    stock = keras.Sequential(
        [
            keras.layers.Conv3D(filters, 3, padding="same", activation="relu"),
            keras.layers.MaxPooling3D(pool, padding="same"),
        ]
    )
    for layer in (ours, stock):
        layer.build(inputs.shape)
    stock.set_weights(ours.get_weights())

    def values_and_gradients(layer):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs)
            loss = tf.reduce_mean(outputs**2)
        return [outputs, *tape.gradient(loss, [inputs, *layer.trainable_variables])]

    found = [*values_and_gradients(ours), *tf.function(lambda: values_and_gradients(ours), autograph=False)()]
    for value, expected in zip(found, 2 * values_and_gradients(stock), strict=True):
        # By norm, since rounding can move the odd maximum to its neighbour.
        assert np.linalg.norm(value - expected) <= 3e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (2, 1), (3, 2), (5, 1), (7, 2)])
@pytest.mark.parametrize("shape", [(1, 2, 5), (3, 4, 7)])
def test_conv3d_pads_as_keras_does(shape, size, stride, monkeypatch):
    import keras

    monkeypatch.setattr("adpatch.training.cpu_convolution.PADS_FAST", False)
    inputs = np.random.default_rng(0).normal(size=(2, *shape, 3)).astype(np.float32)
    ours, stock = adpatch.layers.Conv3D(4, size, strides=stride), keras.layers.Conv3D(4, size, stride, "same")
    found = ours(inputs)
    stock.build(inputs.shape)
    stock.set_weights(ours.get_weights())
    np.testing.assert_allclose(found, stock(inputs), atol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is x86's")
def test_no_convolution_falls_to_the_reference_kernel_without_avx512():
    program = (
        "from adpatch.training import cpu_convolution; cpu_convolution.PADS_FAST = False; "
        "from test_trainer import Normalised, Vgg, fit, subjects; fit(Normalised()); "
        "fit(Vgg(), data=subjects(10, (13, 12, 14)))"
    )
    onednn = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, env=os.environ | onednn, text=True
    )
    assert "convolution,jit:avx2,backward_weights" in log
    assert "convolution,ref" not in log


@pytest.mark.parametrize("patience", [2, None], ids=["stopped early", "at the cap"])
def test_the_best_weights_by_weighted_cross_entropy_are_restored(patience):
    training = adpatch.Training(learning_rate=0.3, batch_size=4, epochs=12, patience=patience)
    trained = fit(Normalised(), training=training)
    losses = [epoch.validation_loss for epoch in trained.history]
    best = int(np.argmin(losses))
    assert best < len(losses) - 1
    assert len(losses) == (best + 3 if patience else 12)
    volumes, labels = subjects(5, seed=1)
    fit(Normalised(), seed=5)  # the same steps go on to another model
    probabilities, _ = trained.predict(volumes)
    entropy = -np.log(np.where(labels, probabilities, 1 - probabilities))
    assert np.mean(entropy * np.where(labels, 10 / 8, 10 / 12)) == pytest.approx(losses[best], rel=1e-3)


def test_streaming_gives_the_weights_of_resident_data(monkeypatch):
    resident = fit(Normalised())
    monkeypatch.setattr("adpatch.training.trainer.RESIDENT_BYTES", 0)
    assert_same_weights(fit(Normalised()), resident)


def test_a_weight_keeps_to_its_constraint():
    class Positive(adpatch.KerasNetwork):
        def build(self, shape):
            import keras

            inputs = keras.Input((*shape, 1))
            features = keras.layers.Flatten(name="features")(inputs)
            return keras.Model(inputs, keras.layers.Dense(2, "softmax", kernel_constraint="non_neg")(features))

    kernel = np.array(fit(Positive()).weights[0])
    assert kernel.min() >= 0 < kernel.max()


def test_divergence_names_the_setting_to_change():
    with pytest.raises(DivergedError, match="lower learning_rate"):
        fit(Vgg(), training=adpatch.Training(learning_rate=1e30, epochs=5))


def test_the_fusion_learns_from_features_of_any_lengths():
    def encodings(seed):
        rng, labels = np.random.default_rng(seed), np.arange(24) % 2
        features = [rng.random((24, 3), np.float32), rng.random((24, 5), np.float32) + labels[:, None]]
        return adpatch.Encodings(features, np.full((24, 2), 0.5), pd.DataFrame(), labels)

    fitted = Concat().fit(encodings(0), encodings(1), TRAINING, np.random.default_rng(0))
    assert np.mean((fitted.predict(encodings(2)) > 0.5) == encodings(2).labels) > 0.9


def test_memory_is_flat_over_500_fits():
    import psutil

    training, used = adpatch.Training(epochs=1), []
    for seed in range(550):
        fit(Normalised(), seed, training).predict(subjects(2)[0])
        used.append(psutil.Process().memory_info().rss)
    assert used[-1] - used[50] < 25e6


def steps_from(path):
    """Three steps from stored weights. Each backend runs this, for neither draws the other's random numbers."""
    import keras

    from adpatch.training.backend import backend

    volumes, labels = subjects(4)
    random.seed(0)
    model, initial = (Vgg(dropout=0, l2=0.01).model(volumes.shape[1:]) for _ in range(2))
    if not Path(path).exists():
        np.savez(path, *initial.get_weights())
    with np.load(path) as stored:
        initial.set_weights(list(stored.values()))
    steps = backend.Steps(model)
    steps.start(initial, 1e-3)
    batch = backend.put(volumes[..., None]), backend.put(np.diag(np.float32([0.7, 1.6]))[labels])
    losses = [float(steps.train(*batch, backend.put(np.arange(4)))) for _ in range(3)]
    return np.array([*losses, *keras.ops.convert_to_numpy(steps.evaluate(*batch)[2]).ravel()])


def test_jax_and_tensorflow_agree_on_training_steps(tmp_path):
    pytest.importorskip("jax")
    expected = steps_from(tmp_path / "weights.npz")
    script = f"""
import keras, numpy, test_trainer as t
assert keras.backend.backend() == "jax"
numpy.save(r"{tmp_path}/jax.npy", t.steps_from(r"{tmp_path}/weights.npz"))
t.fit(t.Normalised(), seed=1)
reused, fresh = t.fit(t.Normalised()), t.fit(t.Normalised(), architecture="fresh")
numpy.testing.assert_array_equal(*(each.predict(t.subjects(3)[0])[0] for each in (reused, fresh)))
"""
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True)
    assert expected[2] != pytest.approx(expected[0], rel=1e-4)
    np.testing.assert_allclose(np.load(tmp_path / "jax.npy")[:3], expected[:3], rtol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "jax.npy")[3:], expected[3:], rtol=1e-3, atol=1e-5)
