"""From a jaxpr to the IR: exactly, or not at all."""
