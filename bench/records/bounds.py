"""The convex stability bounds of SeWA's Table 1, for a record of the twins task."""

from .record import Record


def convex_bound(record: Record) -> float | None:
    """The bound on a record's generalisation gap, or None if the table has none for its method."""
    sgd = record["metrics"].get("sgd_bound")  # 2 alpha L^2 T / n
    if sgd is None:
        return None
    method = record["method"]
    params = record["params"]
    if method == "sgd":
        return sgd
    if method == "swa-all":
        return sgd / 2
    if method not in ("lawa", "random", "sewa"):
        return None
    largest_s = 1.0
    if method == "random":
        largest_s = params["K"] / params["k"]
    elif method == "sewa":
        largest_s = max(record.get("details", {})["probabilities"].values(), default=0.01)
    return sgd * largest_s * (1 - params["k"] * params["stride"] / (2 * record["step"]))
