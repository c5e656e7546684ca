"""How each metric is named and printed, and which way is better."""

import math
import re
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Metric:
    """How a metric is shown.

    Attributes:
        title: Its name in headings.
        style: A format, such as ".2f". Otherwise four digits, or two of a difference.
        sign: +1 if higher is better, -1 if lower is, and 0 if that is unknown.
    """

    title: str
    style: str = ""
    sign: int = 0

    def format(self, value: float, signed: bool = False, beside: float = 0) -> str:
        """Print a value, or a `signed` difference, with the decimals of any larger one `beside`."""
        plus = "+" if signed else ""
        if self.style:
            return format(value, plus + self.style)
        # Without an exponent, which is hard to compare down a column.
        digits = 2 if signed else 4
        size = max(abs(value), abs(beside))
        magnitude = math.floor(math.log10(size)) if size and math.isfinite(size) else 0
        decimals = min(12, max(0, digits - 1 - magnitude))
        return format(value, f"{plus}.{decimals}f")

    def format_difference(self, estimate: float, half_width: float | None) -> str:
        """Print a difference and its interval, with more decimals if the usual ones show only 0."""
        largest = max(abs(estimate), half_width or 0)
        shown = replace(self, style="") if largest and not float(self.format(largest)) else self
        text = shown.format(estimate, signed=True)
        return text if half_width is None else f"{text} ± {shown.format_size(half_width)}"

    def format_size(self, difference: float) -> str:
        """Print a difference without its sign."""
        return self.format(difference, signed=True)[1:]


METRICS = {
    "return": Metric("return", ".0f", sign=+1),
    "score": Metric("D4RL-normalised score", ".1f", sign=+1),
    "loss": Metric("held-out loss", sign=-1),
    "accuracy": Metric("test accuracy (%)", ".2f", sign=+1),
    "train_loss": Metric("training loss", sign=-1),
    "validation_loss": Metric("loss on the selection split", sign=-1),
    "rmse": Metric("RMSE (m)", ".4f", sign=-1),
    "abs_rel": Metric("AbsRel", ".4f", sign=-1),
    "delta1": Metric("delta1 (%)", ".2f", sign=+1),
    "perplexity": Metric("test perplexity", ".1f", sign=-1),
    "validation_perplexity": Metric("validation perplexity", ".1f", sign=-1),
    "train_perplexity": Metric("training perplexity", ".1f", sign=-1),
    "bits_per_byte": Metric("bits per byte", ".4f", sign=-1),
    "gap": Metric("generalisation gap", sign=-1),
    "divergence": Metric("distance between twins", sign=-1),
    "bound": Metric("bound of Table 1"),
    "c_beta": Metric("c times the measured smoothness beta"),
    "top_eigenvalue": Metric("top eigenvalue of the Hessian", sign=-1),
    "perturbed_rise": Metric("rise of the loss under 5% noise", sign=-1),
    "train_seconds": Metric("seconds of training", ".1f"),
    "select_seconds": Metric("seconds of selection", ".2f"),
    "evaluate_seconds": Metric("seconds of evaluation", ".1f"),
    "seconds_per_iteration": Metric("seconds per iteration, set-up included", ".4f"),
}


TIMES = tuple(name for name in METRICS if "seconds" in name)


def metric_named(name: str, better: str | None = None, built_in: bool = True) -> Metric:
    """Say how to name and print a metric, given the direction that its task declares.

    Unless only `built_in` tasks report it, its unit and size aren't known.
    """
    metric = METRICS.get(name) or Metric(name.replace("_", " "))
    if not built_in and name not in TIMES:
        without_unit = re.sub(r" \(.*\)$", "", metric.title)
        metric = replace(metric, title=without_unit, style="")
    if better:
        metric = replace(metric, sign={"higher": +1, "lower": -1}[better])
    return metric
