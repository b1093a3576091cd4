"""Runtimes: one short module each, with a `load` that gives a function on lists of arrays."""
