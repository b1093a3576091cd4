"""Derives a decoder with a key-value cache from a forward pass that has none.

`graph` flattens a trace at the full length. `planning` follows the batch and the positions through
it, and finds what attention reads of earlier tokens. `replay` repeats the ops on new tokens only.
`language` makes entry points of that step, and `checking` compares them with the forward pass.
"""
