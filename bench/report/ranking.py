"""A leaderboard's one ranking."""

from typing import Any

from ..records.gains import FEWEST_FOR_EMPHASIS, extra_cost
from ..records.views import View
from ..spec.intervals import Interval, mean_interval
from .labels import label, provenance
from .sheet import Entry, Sheet
from .summaries import source_columns

WATCHING = "training as it is"
TRAINING = "changes training"
ONLINE = "asks the simulator"


def ranking(view: View) -> Sheet | None:
    """Rank the methods within their groups, by their gains over the reference."""
    metrics = view.experiment.ranked_by
    if not metrics:
        return None
    methods = [m for m in view.values("method") if _gain(view, m, view.reference, metrics[0])]
    rows = []
    numbers = []
    for group in (WATCHING, TRAINING, ONLINE):
        members = [method for method in methods if _group_of(view, method) == group]
        ahead = {method: _ahead_of(view, method, members, metrics[0]) for method in members}
        members.sort(key=lambda method: (len(ahead[method]), -_mean(view, method, metrics[0])))
        for method in members:
            entries, values = _row(view, method, group, ahead[method])
            rows.append(entries)
            numbers.append(source_columns(view) | values)
    gains = [f"gain in {view.metric(metric).title}" for metric in metrics]
    header = ["group", "place", "method", "paper", *gains, "further batches", "episodes"]
    caption = (
        f"Gains over {label(view, 'method', view.reference)} in the mean of the tasks, paired by "
        "seed; ± is a 95% interval. A positive gain is better, so in a loss it is a fall. A "
        "method's place is one more than the number in its group whose paired lead over it in "
        f"{view.metric(metrics[0]).title} has an interval above zero. So a noisy method may stand "
        "above one with a larger gain. Further batches are a share of the run's. "
        f"Tasks: {', '.join(view.values('task'))}. {provenance(view, notes=False)}"
    )
    return Sheet("ranking", "Ranking", caption, header, rows, text_columns=4, numbers=numbers)


def _gain(view: View, method: str, other: str, metric: str) -> Interval | None:
    values, others = view.paired({"method": method}, {"method": other}, metric)
    return mean_interval(view.metric(metric).sign * (values - others)) if len(values) else None


def _mean(view: View, method: str, metric: str) -> float:
    gain = _gain(view, method, view.reference, metric)
    return gain.estimate if gain else 0.0


def _group_of(view: View, method: str) -> str:
    records = view.select({"method": method})
    if any(record["cost"].get("trials") for record in records):
        return ONLINE
    plain_runs = {record["run"] for record in view.select({"method": view.reference})}
    return WATCHING if any(record["run"] in plain_runs for record in records) else TRAINING


def _ahead_of(view: View, method: str, members: list[str], metric: str) -> list[str]:
    if len(view.by_seed({"method": method}, metric)) < FEWEST_FOR_EMPHASIS:
        return []
    leads = {other: _gain(view, other, method, metric) for other in members}
    return [other for other, lead in leads.items() if lead is not None and lead.low > 0]


def _row(
    view: View, method: str, group: str, ahead: list[str]
) -> tuple[list[Entry], dict[str, Any]]:
    place = 1 + len(ahead)
    name = label(view, "method", method)
    paper = view.experiment.papers.get(method, "")
    values: dict[str, Any] = {"group": group, "place": place, "method": name, "paper": paper}
    texts = [group, str(place), name, paper]
    for metric in view.experiment.ranked_by:
        gain = _gain(view, method, view.reference, metric)
        if gain is None or method == view.reference:
            texts.append("")
            continue
        values[f"{metric} gain"] = float(f"{gain.estimate:.5g}")
        if gain.half_width is not None:
            values[f"{metric} gain (95% half-width)"] = float(f"{gain.half_width:.5g}")
        texts.append(view.metric(metric).format_difference(gain.estimate, gain.half_width))
    records = view.select({"method": method})
    batches = extra_cost(view, {"method": method})
    episodes = sum(record["cost"].get("trials", 0) for record in records) / len(records)
    values |= {"further batches (%)": round(batches, 2), "episodes": episodes}
    values["behind"] = "; ".join(label(view, "method", other) for other in ahead)
    return [Entry(text) for text in (*texts, f"{batches:.0f}%", f"{episodes:.0f}")], values
