"""Depth estimation on NYU Depth V2 (Silberman et al., 2012)."""
