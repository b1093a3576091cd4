"""Quantisation, from IR to IR: weights and layers in fewer bits. Start at `quantiser.py`."""
