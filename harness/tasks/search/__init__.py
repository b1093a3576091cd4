"""The search for the recipe of the smallest file that keeps a model's metric."""
