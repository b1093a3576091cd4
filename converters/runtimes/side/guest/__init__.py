"""What runs in that process. It needs only NumPy and the runtime, and nothing of jaxcross."""
