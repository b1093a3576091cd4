"""Which examples and converters there are, and which of them a run selects."""
