"""Checkpoint files: finding, ordering, averaging and writing them. No method or model is here."""
