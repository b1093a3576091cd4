"""The processes in which a loader can run: one module for each kind of `Host`."""
