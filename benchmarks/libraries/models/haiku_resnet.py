"""A block of Haiku's ResNet, with batch statistics, and a head."""

import jax
import numpy as np

import jaxcross


@jaxcross.example("libraries/haiku")
def resnet():
    import haiku as hk

    @hk.without_apply_rng
    @hk.transform_with_state
    def network(images, is_training):
        block = hk.nets.ResNet.BlockV2(
            8, 2, use_projection=True, bn_config={"decay_rate": 0.9}, bottleneck=False
        )
        features = block(hk.Conv2D(8, 3)(images), is_training, test_local_stats=False)
        return hk.nets.MLP([16, 5])(features.mean((1, 2)))

    images = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)

    @jax.jit
    def initialise(key):
        params, state = network.init(key, images, True)
        return params, network.apply(params, state, images, True)[1]

    return jaxcross.ModelHarness(
        lambda variables, images: network.apply(*variables, images, False)[0],
        initialise(jax.random.key(0)),
        [images],
    )
