"""The graph that stands between JAX and every file format. It knows of neither."""
