"""Lowers a jaxpr to the IR. What cannot be lowered exactly is refused."""
