"""Rules: JAX functions that decompose one op into simpler ones.

A rule is used when the target has no kernel for the op, and what it calls is lowered in turn.
So rules know nothing of targets, and get symbolic shapes and constant folding for free.
"""
