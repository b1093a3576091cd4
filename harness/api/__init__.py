"""Checking a model from Python: in a script, a notebook or a test."""
