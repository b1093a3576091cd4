"""Recording a model's runs on JAX: its trials, calibration, probes and further runs."""
