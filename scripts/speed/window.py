"""One window of Figure 3 at paper scale, from timed steps of each kind."""

from dataclasses import astuple

from sewa.bench.experiments import EXPERIMENTS
from sewa.bench.plan.cells import sketch
from sewa.bench.plan.options import Options
from sewa.bench.plan.pace import Timer

EARLIER_SETTINGS = ["max_iteration=1000", "bn_batches=371"]  # those of 207dea7


def seconds() -> dict[str, float]:
    """The last window's, in which no two methods give the same model. One set of timings serves."""
    timer = Timer()
    found = {}
    for name, settings in {"ours": [], "earlier": EARLIER_SETTINGS}.items():
        options = Options(scale="paper", assignments=["device=cpu", *settings])
        cells = sketch(options.requests(EXPERIMENTS["figure3"])[0])
        last = [cell for cell in cells if cell.header["window"] == cell.header["windows"]]
        _, selection, evaluation = astuple(timer.seconds(last))
        (pace,) = timer.paces.values()
        training = 2 * last[0].item.protocol.k * pace.step  # the plain run's, and SWA's
        found |= {f"{name} selection": selection, f"{name} evaluation": evaluation}
        found[name] = training + selection + evaluation
    return found
