"""From a failing cell to the operation and the source line at fault.

`cells` and `search` run in the main process. `pieces`, `tasks` and `repro` need JAX, and run in
workers. `deferred` declares the workers' tasks, and `records` is what passes between the two.
"""
