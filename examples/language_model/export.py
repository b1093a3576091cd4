"""From a Flax module with no cache to what three clients load. Put your own module in its place."""

import jaxcross
from jaxcross.harness.zoo.pretrained import smollm2

module, variables = smollm2.SmolLm2(), smollm2.build().variables
model = jaxcross.LanguageModel(module.apply, variables, smollm2.REPOSITORY, max_length=512)
jaxcross.export(model, path="chat", format="onnx")
jaxcross.export(model, path="chat.litertlm")
