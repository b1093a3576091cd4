"""What users bring: trained weights, and real inputs."""
