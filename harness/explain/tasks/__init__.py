"""What workers do for the search."""
