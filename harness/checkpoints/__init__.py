"""Reads what users bring: trained weights and real inputs."""
