"""`jaxcross diff`: what changed between two runs."""
