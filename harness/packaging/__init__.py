"""Stand-alone packages: of a checked artifact, and of the check itself."""
