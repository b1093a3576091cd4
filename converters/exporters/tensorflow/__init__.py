"""Plain TensorFlow ops, with no XLA op and no Python callback. These modules import TensorFlow."""
