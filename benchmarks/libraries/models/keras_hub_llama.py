"""keras-hub's Llama, which decodes through its own cache."""

import os

import numpy as np

import jaxcross

os.environ["KERAS_BACKEND"] = "jax"
VOCABULARY, LAYERS, LENGTH = 96, 2, 16


def generate(model, rng):
    logits = model.prefill(rng.integers(VOCABULARY, size=(1, 4)))
    for position in range(4, LENGTH):
        logits = model.decode(logits.argmax(-1)[:, None], position)


@jaxcross.example("libraries/keras_hub_llama")
def llama():
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.LlamaBackbone(
        vocabulary_size=VOCABULARY,
        num_layers=LAYERS,
        num_query_heads=4,
        num_key_value_heads=2,
        hidden_dim=32,
        intermediate_dim=64,
    )
    model = keras_hub.models.LlamaCausalLM(backbone)

    def decode(weights, cache, tokens, position=0):
        with keras.StatelessScope(list(zip(model.variables, weights, strict=True))):
            logits, _, cache = model.call_with_cache(tokens, cache, position)
        return cache, logits[:, -1]

    prompt = np.array([[5, 17, 80, 42]], np.int32)
    return jaxcross.StatefulHarness(
        variables=[variable.value for variable in model.variables],
        # Batch, layer, keys and values, position, head, and the size of a head.
        state=np.zeros((1, LAYERS, 2, LENGTH, 2, 8), np.float32),
        entries={
            "prefill": jaxcross.EntryPoint(decode, [prompt]),
            "decode": jaxcross.EntryPoint(decode, [prompt[:, :1], np.int32(4)]),
        },
        scenario=generate,
    )
