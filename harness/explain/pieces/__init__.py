"""Cutting a traced program into pieces that run on their own."""
