"""Writing a piece as a script that needs nothing of the model."""
