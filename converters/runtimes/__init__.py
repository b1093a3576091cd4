"""Where each loader runs (`hosts/`), and what a runtime's files, logs and errors tell."""
