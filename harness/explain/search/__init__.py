"""Deciding which piece to try next, and what the answers mean. Imports no JAX."""
