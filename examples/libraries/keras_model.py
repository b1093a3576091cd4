"""A Keras 3 model on the JAX back end.

Run it with: jaxcross --harness_file=examples/libraries/keras_model.py
"""

import os

import numpy as np

import jaxcross

os.environ["KERAS_BACKEND"] = "jax"


@jaxcross.example("libraries/keras", polymorphic_shapes=[["(b, _)"]])
def classifier() -> jaxcross.ModelHarness:
    import keras  # After its back end is chosen.

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    model = keras.Sequential(
        [
            keras.Input((8,)),
            keras.layers.Dense(32, activation="relu"),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(3),
        ]
    )
    return jaxcross.ModelHarness.from_keras(model, [x])
