"""Sends every page of a folder to Weights & Biases."""

from pathlib import Path

from . import tracking
from .build import load_pages


def publish(root: Path) -> None:
    """Upload each page under `root`, and print where it went."""
    for page in load_pages(root):
        try:
            print(f"{page.anchor}: {tracking.publish(page, 'always')}")
        except Exception as error:
            raise ValueError(f"W&B failed on {page.anchor}: {error}") from error
