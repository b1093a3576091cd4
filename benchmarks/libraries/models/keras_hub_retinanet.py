"""keras-hub's RetinaNet, with its box decoding and non-maximum suppression."""

import os

import numpy as np

import jaxcross

os.environ["KERAS_BACKEND"] = "jax"


@jaxcross.example("libraries/keras_hub_retinanet")
def retinanet():
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    encoder = keras_hub.models.ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[3],
        stackwise_num_filters=[64, 8],
        stackwise_num_blocks=[1, 1],
        stackwise_num_strides=[1, 2],
        block_type="basic_block",
    )
    detector = keras_hub.models.RetinaNetObjectDetector(
        keras_hub.models.RetinaNetBackbone(encoder, min_level=3, max_level=3, use_p5=True),
        num_classes=3,
        pre_logits_num_conv_layers=0,
        prediction_decoder=keras_hub.layers.NonMaxSuppression(
            "yxyx", from_logits=True, max_detections=8
        ),
    )
    rng = np.random.default_rng(0)
    # With the zero biases of a new model all boxes score alike, and rounding picks among them.
    for variable in detector.trainable_variables:
        if variable.name in ("bias", "beta"):
            variable.assign(rng.normal(size=variable.shape).astype(np.float32))
    images = rng.normal(size=(1, 16, 16, 3)).astype(np.float32)

    def detect(detector, images):
        return detector.decode_predictions(detector(images), images)

    return jaxcross.ModelHarness.from_keras(detector, [images], method=detect)
