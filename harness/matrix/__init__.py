"""Running the matrix, as the main process sees it. Nothing here imports JAX or NumPy."""
