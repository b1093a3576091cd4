"""Making one run out of the results of several, such as its shards."""
