"""Warm worker processes that run tasks, and that may die or hang without harm to the run."""
