"""Models with state and several entry points."""
