"""Behaviour cloning on D4RL's locomotion tasks."""

from .physics import make_env

__all__ = ["make_env"]
