"""TensorFlow.js: writing a graph model, and running it in Node."""
