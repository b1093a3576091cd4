"""A user's module, whose globals the tests change after importing it."""

import functools

import jax
import numpy as np

params, RANGE = {"w": np.zeros((40, 40), "float32")}, None


class Settings:
    gain = 1.0


@functools.cache
def bias():
    return np.zeros(40, "float32")


def predict(x):
    return jax.nn.relu(x @ params["w"]) * Settings.gain


def shifted(x):
    return {"y": jax.nn.relu(x @ params["w"]) + bias(), "rows": x.shape[0] * x[0, 0]}


def sample(rng, dims):
    return [rng.uniform(*RANGE, dims.shapes[0]).astype("float32")]
