"""Runtimes in other processes: Node, a browser, or another Python."""
