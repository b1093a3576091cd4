"""TensorFlow.js graph models: `model.json` and its shards of weights."""
