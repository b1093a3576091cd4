"""The steps of a run, as workers carry them out. The main process calls them through `deferred`."""
