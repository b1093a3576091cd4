"""Passes rewrite a graph into one that computes the same. `pipeline.py` lists them in order."""
