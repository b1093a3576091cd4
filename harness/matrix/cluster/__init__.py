"""Running the matrix on Dask distributed. Each Dask worker runs a local matrix of its own."""
