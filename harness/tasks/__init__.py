"""The steps of a run, as workers carry them out. The main process imports only `specs`."""
