"""What a model is to the harness: its definition, its rows, its shapes and its trials."""
