"""Exporters: one folder for each format. They write files and run none."""
