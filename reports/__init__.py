"""Result records, and everything that is written from them. Nothing here runs a model."""
