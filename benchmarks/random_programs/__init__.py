"""Seeded random programs, run in the real runtimes and compared with JAX."""
