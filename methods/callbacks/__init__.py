"""Recorders for other trainers. Each module imports its own, optional, library."""
