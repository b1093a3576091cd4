"""Runtimes in a Python process of their own."""
