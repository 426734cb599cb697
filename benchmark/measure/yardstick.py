"""The paper as a plain Keras script: a new model and `fit` for each network, and encoders rerun in stage two.

`speed.py` runs it on a JSON file of arms, and sets the product's time against this one's.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from adpatch.sampling.patches import block_average

L2 = keras.regularizers.L2(1e-4)


def network(shape: tuple[int, ...], first_pool: int) -> tuple[keras.Model, keras.Model]:
    """The classifier, and its encoder."""
    x = inputs = keras.Input(shape)
    for filters, pool in ((8, first_pool), (16, 2), (32, 2), (64, 2)):
        x = layers.Conv3D(filters, 3, padding="same", activation="relu", kernel_regularizer=L2)(x)
        x = layers.MaxPooling3D(pool, padding="same")(x)
    features = layers.Flatten()(x)
    return keras.Model(inputs, head(features, (1024, 128), None)), keras.Model(inputs, features)


def head(x: Any, widths: tuple[int, int], penalty: Any) -> Any:
    for units in widths:
        x = layers.Dropout(0.5)(layers.Dense(units, "relu", kernel_regularizer=penalty)(x))
    return layers.Dense(2, "softmax")(x)


def fit(model: keras.Model, inputs: dict[str, Any], labels: dict[str, np.ndarray], training: dict[str, Any]) -> None:
    model.compile(keras.optimizers.Adam(training["learning_rate"]), "sparse_categorical_crossentropy")
    model.fit(
        inputs["train"],
        labels["train"],
        batch_size=training["batch_size"],
        epochs=training["epochs"],
        validation_data=(inputs["validation"], labels["validation"]),
        class_weight=dict(enumerate(len(labels["train"]) / (2 * np.bincount(labels["train"])))),
        callbacks=[keras.callbacks.EarlyStopping(patience=training["epochs"], restore_best_weights=True)],
        verbose=0,
    )


def run(arm: dict[str, Any]) -> np.ndarray:
    """The test subjects' probabilities."""
    volumes = np.load(arm["volumes"], mmap_mode="r")
    labels = {part: np.array(values) for part, values in arm["labels"].items()}
    patches, encoders = [], []
    for corner, size in arm["patches"]:
        box = tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
        patch = {
            part: np.stack([block_average(volumes[row][box], arm["downsample"]) for row in rows])[..., None]
            for part, rows in arm["rows"].items()
        }
        model, encoder = network(patch["train"].shape[1:], arm["first_pool"])
        fit(model, patch, labels, arm["training"])
        encoder.trainable = False
        patches.append(patch)
        encoders.append(encoder)
    test: Any = patches[0]["test"]
    if len(patches) > 1:
        inputs = [keras.Input(encoder.input_shape[1:]) for encoder in encoders]
        features = layers.Concatenate()([encoder(x) for encoder, x in zip(encoders, inputs, strict=True)])
        model = keras.Model(inputs, head(features, (2048, 512), L2))
        together = {part: [patch[part] for patch in patches] for part in arm["rows"]}
        fit(model, together, labels, arm["training"])
        test = together["test"]
    return model.predict(test, batch_size=arm["training"]["batch_size"], verbose=0)[:, 1]


if __name__ == "__main__":
    for arm in json.loads(Path(sys.argv[1]).read_text()):
        run(arm)
        keras.backend.clear_session()
