"""`sewa publish`."""

from .arguments import LOCAL, Results


def publish(folder: Results = LOCAL) -> None:
    """Send existing results to Weights & Biases (offline unless logged in)."""
    from ..report import publishing

    publishing.publish(folder)
