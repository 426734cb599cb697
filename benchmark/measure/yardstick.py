"""The paper as a plain Keras script: a new model and `fit` for each network, and the encoders rerun in stage two.

`speed.py` gives it an arm as JSON, and it prints the wall and CPU seconds of an epoch. The volumes are noise, since
their values do not change its time. All of an arm's networks take equally long, so only the first is trained.
"""

import json
import sys
import time
from typing import Any

import keras
import numpy as np
from keras import layers

L2 = keras.regularizers.L2(1e-4)


def encoder(shape: list[int], first_pool: int) -> keras.Model:
    x = inputs = keras.Input((*shape, 1))
    for filters, pool in ((8, first_pool), (16, 2), (32, 2), (64, 2)):
        x = layers.Conv3D(filters, 3, padding="same", activation="relu", kernel_regularizer=L2)(x)
        x = layers.MaxPooling3D(pool, padding="same")(x)
    return keras.Model(inputs, layers.Flatten()(x))


def head(x: Any, widths: tuple[int, int], penalty: Any) -> Any:
    for units in widths:
        x = layers.Dropout(0.5)(layers.Dense(units, "relu", kernel_regularizer=penalty)(x))
    return layers.Dense(2, "softmax")(x)


def epoch_seconds(model: keras.Model, subjects: list[int], epochs: int) -> np.ndarray:
    """Wall and CPU seconds, without the first epoch."""
    rng, marks = np.random.default_rng(0), []
    train, validation = (
        ([rng.random((count, *each.shape[1:]), np.float32) for each in model.inputs], np.arange(count) % 2)
        for count in subjects
    )
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: marks.append((time.perf_counter(), time.process_time()))
    )
    model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy")
    callbacks = [keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True), clock]
    model.fit(*train, batch_size=24, epochs=epochs, validation_data=validation, callbacks=callbacks, verbose=0)
    return np.diff(marks, axis=0).mean(axis=0)


def main(shape: list[int], first_pool: int, patches: int, subjects: list[int], epochs: int) -> None:
    encoders = [encoder(shape, first_pool) for _ in range(patches)]
    network = keras.Model(encoders[0].inputs, head(encoders[0].output, (1024, 128), None))
    seconds = patches * epoch_seconds(network, subjects, epochs)
    if patches > 1:
        for frozen in encoders:
            frozen.trainable = False
        features = layers.Concatenate()([frozen.output for frozen in encoders])
        fusion = keras.Model([frozen.input for frozen in encoders], head(features, (2048, 512), L2))
        seconds += epoch_seconds(fusion, subjects, epochs)
    print(json.dumps(seconds.tolist()))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
