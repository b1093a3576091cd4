"""The graph between a jaxpr and TensorFlow: building it, and making it small and fast."""
