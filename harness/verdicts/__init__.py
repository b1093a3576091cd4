"""Deciding whether a converted model's outputs agree with JAX's. Needs NumPy only."""
