"""Where a call's time goes, from each runtime's own profiler."""
