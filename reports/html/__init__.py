"""The HTML page: one file, with its data, style and script inside."""
