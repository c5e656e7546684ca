"""How each metric is named and printed, and which way is better."""

import math
import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Metric:
    title: str
    style: str = ""  # without one: four significant digits, or two of a difference
    sign: int = 0  # +1 if higher is better, -1 if lower is, 0 if unknown

    def format(self, value: float, signed: bool = False, beside: float = 0) -> str:
        """`beside` a larger number, it has that one's decimals."""
        if self.style:
            return format(value, "+" * signed + self.style)
        # Without an exponent, which is hard to compare down a column.
        digits = 2 if signed else 4
        size = max(abs(value), abs(beside))
        magnitude = math.floor(math.log10(size)) if size and math.isfinite(size) else 0
        return format(value, f"{'+' * signed}.{min(12, max(0, digits - 1 - magnitude))}f")


METRICS = {
    "return": Metric("return", ".0f", +1),
    "score": Metric("D4RL-normalised score", ".1f", +1),
    "loss": Metric("held-out loss", "", -1),
    "accuracy": Metric("test accuracy (%)", ".2f", +1),
    "train_loss": Metric("training loss", "", -1),
    "validation_loss": Metric("loss on the selection split", "", -1),
    "rmse": Metric("RMSE (m)", ".4f", -1),
    "abs_rel": Metric("AbsRel", ".4f", -1),
    "delta1": Metric("delta1 (%)", ".2f", +1),
    "perplexity": Metric("test perplexity", ".1f", -1),
    "validation_perplexity": Metric("validation perplexity", ".1f", -1),
    "train_perplexity": Metric("training perplexity", ".1f", -1),
    "bits_per_byte": Metric("bits per byte", ".4f", -1),
    "gap": Metric("generalisation gap", "", -1),
    "divergence": Metric("distance between twins", "", -1),
    "bound": Metric("bound of Table 1"),
    "c_beta": Metric("c times the measured smoothness beta"),
    "top_eigenvalue": Metric("top eigenvalue of the Hessian", "", -1),
    "perturbed_rise": Metric("rise of the loss under 5% noise", "", -1),
    "train_seconds": Metric("seconds of training", ".1f"),
    "select_seconds": Metric("seconds of selection", ".2f"),
    "evaluate_seconds": Metric("seconds of evaluation", ".1f"),
    "seconds_per_iteration": Metric("seconds per iteration, set-up included", ".4f"),
}


TIMES = tuple(name for name in METRICS if "seconds" in name)


def metric_named(name: str, better: str | None = None, built_in: bool = True) -> Metric:
    """How to name and print a metric.

    Args:
        name: Its name in the records.
        better: A task's own word on the direction, "higher" or "lower".
        built_in: Whether only built-in tasks report it. A plug-in's unit and size aren't known.

    Returns:
        Its title, format and direction.
    """
    metric = METRICS.get(name) or Metric(name.replace("_", " "))
    if not built_in and name not in TIMES:
        metric = replace(metric, title=re.sub(r" \(.*\)$", "", metric.title), style="")
    return replace(metric, sign={"higher": +1, "lower": -1}[better]) if better else metric
