"""The harness file of the pipeline. A checkpoint replaces its weights."""

import numpy as np

import jaxcross


@jaxcross.example("shop/pricer")
def pricer():
    return jaxcross.ModelHarness(
        apply=lambda weights, items: items @ weights["kernel"],
        variables={"kernel": np.zeros((8, 1), np.float32)},
        inputs=[np.ones((4, 8), np.float32)],
    )
