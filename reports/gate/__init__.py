"""Baselines: what a team expects of each cell, and the gate that holds a run to it."""
