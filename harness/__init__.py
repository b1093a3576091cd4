"""Models, and running the matrix."""
