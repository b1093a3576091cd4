"""A loader for each Python runtime, and the session that the loaders share.

The same files run in a worker, in a runtime's own process (see `__main__.py`) and in a Python
package. So they import nothing of jaxcross, need only NumPy and their runtime, and run on
Python 3.9. Each imports those inside its functions, which keeps `jaxcross list` quick.
"""
