"""keras-hub's Gemma, whose cached decoder is derived from its forward pass."""

import os

import jaxcross

os.environ["KERAS_BACKEND"] = "jax"


@jaxcross.example("libraries/keras_hub_gemma")
def gemma():
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.GemmaBackbone(
        vocabulary_size=96,
        num_layers=2,
        num_query_heads=4,
        num_key_value_heads=2,
        hidden_dim=32,
        intermediate_dim=64,
        head_dim=8,
        attention_logit_soft_cap=50,
        final_logit_soft_cap=30,
        use_sliding_window_attention=True,
        sliding_window_size=4,
    )
    model = keras_hub.models.GemmaCausalLM(backbone)

    def apply(weights, tokens):
        with keras.StatelessScope(list(zip(model.variables, weights, strict=True))):
            return model({"token_ids": tokens, "padding_mask": keras.ops.ones_like(tokens)})

    return jaxcross.LanguageModel(apply, [x.value for x in model.variables], max_length=13)
