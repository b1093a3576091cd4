"""IR to IR: storing weights, and computing layers, in fewer bits. `quantiser.py` is the way in."""
