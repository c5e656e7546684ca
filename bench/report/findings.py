"""The reader's four questions, answered from the records of the built-in experiments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from ..experiments import anneal, confirm
from ..records.gains import FEWEST_FOR_EMPHASIS, full_gain, relative_gain, share_recovered
from ..records.views import View
from ..spec.intervals import Interval, mean_interval
from .conclusions import conclusion
from .labels import counted, data_text, label, seed_count
from .style import COLOURS, Canvas, label_rows, panels, plot_interval, shared_legend

# Each task is read from the first of these that has enough seeds of it, at its largest scale.
SOURCES = ("trial-policies", "table2", "figure3", "figure4", "figure6", "table5", "anneal-methods")
SCALES = ("paper", "medium", "small")
AVERAGING, SELECTING, SOLVING = ("lawa", "sgd"), ("sewa", "lawa"), ("newton", "lawa")
CAPTION = (
    "Gains in each task's own metric at the end of training, in percent, paired by seed, with 95% "
    "intervals that aren't corrected for their number. Where K varies, it is the mean over K."
)

Pair = tuple[str, str]


@dataclass(frozen=True)
class Row:
    view: View
    task: str

    def gain(self, pair: Pair, over_all_tasks: bool = False) -> Interval | None:
        where = {} if over_all_tasks else {"task": self.task}
        own, base = (where | {"method": method} for method in pair)
        found = relative_gain(self.view, own, base, self.metric)
        experiment = self.view.experiment
        needed = experiment.seeds if experiment.registered else FEWEST_FOR_EMPHASIS
        return found[0] if found and found[1] >= needed else None

    @property
    def name(self) -> str:
        seeds = len(self.view.by_seed({"task": self.task, "method": "lawa"}, self.metric))
        return f"{self.task}: {self.metric} ({self.view.scale}, {counted(seeds, 'seed')})"

    @property
    def metric(self) -> str:
        return self.view.headline(self.task)


@dataclass(frozen=True)
class Findings:
    views: Sequence[View]

    @cached_property
    def sources(self) -> list[View]:
        own = [v for v in self.views if v.experiment.name in SOURCES and v.records]
        usable = [view for view in own if view.scale in SCALES and not view.overrides]
        return sorted(
            usable, key=lambda v: (SOURCES.index(v.experiment.name), SCALES.index(v.scale))
        )

    @cached_property
    def rows(self) -> list[Row]:
        rows = {}
        for row in (Row(view, task) for view in self.sources for task in view.tasks):
            if row.task not in rows and row.gain(AVERAGING) and row.gain(SELECTING):
                rows[row.task] = row
        return list(rows.values())

    @cached_property
    def annealed(self) -> View | None:
        return next(
            (r.view for r in self.rows if r.view.experiment.name == anneal.methods.name), None
        )

    def answers(self) -> dict[str, str]:
        """By question. Empty, if the folder has none of the experiments that they rest on."""
        answers = {}
        arms = [view for view in self.views if view.experiment.name == confirm.confirm.name]
        if arms := [arm for arm in arms if arm.as_published and not arm.overrides]:
            answers["Does SeWA beat the simple averages?"] = conclusion(arms)
        if not self.rows:
            return answers
        small = sum(row.view.scale == "small" for row in self.rows)
        caution = f" On {small} of them the runs are small, and the networks weak." if small else ""
        return answers | {
            "Does averaging help?": "Against the last checkpoint, the plain mean of evenly spaced "
            f"ones (LAWA) {self._tally(AVERAGING)}{caution}",
            "Does learned selection beat a plain mean?": self._selection(),
            "Does either replace a decay of the learning rate?": self._decay(),
            "What should I use?": self._advice(),
        }

    def _selection(self) -> str:
        parts, first = [f"Against LAWA, SeWA {self._tally(SELECTING)}"], self.rows[0]
        pooled = [
            f"{_signed(gain, 1)} over {label(first.view, 'method', rival)}"
            for rival in ("lawa", "swa", "ema")
            if (gain := first.gain(("sewa", rival), over_all_tasks=True))
        ]
        if pooled and len(first.view.tasks) > 1:
            parts.append(f"On the mean of the D4RL tasks, it gains {', '.join(pooled)}.")
        if sum(bool(row.gain(SOLVING)) for row in self.rows) > 1:
            parts.append(f"Our own selector, Newton, {self._tally(SOLVING)}")
        parts += [
            f"On {row.task}, SeWA's gain over a power EMA, which learns nothing, is "
            f"{_signed(gain, 2)}."
            for row in self.rows
            if (gain := row.gain(("sewa", "power-ema")))
        ]
        return " ".join(parts)

    def _tally(self, pair: Pair) -> str:
        gains = {row.task: gain for row in self.rows if (gain := row.gain(pair))}
        better = [task for task, gain in gains.items() if gain.low > 0]
        worse = [task for task, gain in gains.items() if gain.high < 0]
        values = sorted(gain.estimate for gain in gains.values())
        return (
            f"is better on {len(better)} of {counted(len(gains), 'task')}{_listed(better, gains)}, "
            f"worse on {len(worse)}{_listed(worse, gains)}, and unclear on "
            f"{len(gains) - len(better) - len(worse)}. Its median gain is {median(values):+.1f}%, "
            f"from {values[0]:+.1f}% to {values[-1]:+.1f}%."
        )

    def _shares(self, methods: Sequence[str]) -> dict[str, Interval]:
        """By heading, the best first."""
        if not (view := self.annealed):
            return {}
        shares = {m: share_recovered(view, {"method": m}, anneal.DECAY, "loss") for m in methods}
        ranked = sorted(((m, s) for m, s in shares.items() if s), key=lambda p: -p[1].estimate)
        return {label(view, "method", method): share for method, share in ranked}

    def _decay(self) -> str:
        view = self.annealed
        if not view or not (gain := full_gain(view, {}, anneal.DECAY, "loss")):
            return "Not measured here: `make anneal` does that."
        gaps = []
        for method in anneal.AVERAGES:
            losses, decayed = view.paired({"method": method}, anneal.DECAY, "loss")
            if len(losses):
                gaps.append(mean_interval(losses - decayed))
        behind, ahead = sum(gap.low > 0 for gap in gaps), sum(gap.high < 0 for gap in gaps)
        text = (
            f"On a language model ({view.scale} scale, {seed_count(view)}), with each method at "
            f"its own best rate, {behind} of {len(gaps)} averages are behind a decay and {ahead} "
            f"ahead. The decay changes the loss by {gain.estimate:+.3f} [{gain.low:+.3f}, "
            f"{gain.high:+.3f}] nats."
        )
        if shares := self._shares(["lawa", "sewa", "power-ema", "settle"]):
            listed = ", ".join(f"{name} {_percent(share)}" for name, share in shares.items())
            text += f" Of that gain they recover: {listed}. Settle trains on from an average."
        return text

    def _advice(self) -> str:
        advice = []
        if trained := self._shares([*anneal.SCHEDULES, anneal.WITHIN]):
            advice.append(f"If you can choose how to train, {next(iter(trained))} did best there.")
        if free := self._shares(["power-ema"]):
            advice.append(
                "With only checkpoints, `sewa average` takes a power EMA, which recovered "
                f"{free.popitem()[1].estimate:.0f}% with no data."
            )
        return " ".join([*advice, "With some held-out data, `sewa compare` measures the averages "
            "on your own model, and keeps the last checkpoint if none beats it."])  # fmt: skip

    @property
    def footer(self) -> str:
        return f"Data: {'; '.join(dict.fromkeys(data_text(row.view) for row in self.rows))}."

    def numbers(self) -> list[object]:
        return [
            [row.name, *(str(row.gain(p)) for p in (AVERAGING, SELECTING, SOLVING))]
            for row in self.rows
        ]


def _listed(tasks: list[str], among: dict[str, Interval]) -> str:
    return f" ({', '.join(tasks)})" if 0 < len(tasks) <= min(3, len(among) - 1) else ""


def _signed(gain: Interval, decimals: int) -> str:
    estimate, low, high = (f"{one:+.{decimals}f}" for one in (gain.estimate, gain.low, gain.high))
    return f"{estimate}% [{low}, {high}]"


def _percent(share: Interval) -> str:
    return f"{share.estimate:.0f}% [{share.low:.0f}, {share.high:.0f}]"


def forest(findings: Findings) -> Canvas:
    rows = findings.rows
    canvas, grid = panels(1, 2, height=1.1 + 0.26 * len(rows), sharey=True)
    series = [
        (0, AVERAGING, "LAWA", 0.0),
        (1, SELECTING, "SeWA", -0.15),
        (1, SOLVING, "Newton", 0.15),
    ]
    for panel, pair, name, shift in series:
        gains = [(i, gain) for i, row in enumerate(rows) if (gain := row.gain(pair))]
        for i, gain in gains:
            named = {"label": name} if i == gains[0][0] else {}
            plot_interval(grid[0, panel], gain, i + shift, color=COLOURS[pair[0]], **named)
    titles = {"A plain mean": "the last checkpoint", "Learned selection": "LAWA"}
    for axes, (title, base) in zip(grid[0], titles.items(), strict=True):
        label_rows(axes, [row.name for row in rows])
        axes.set(title=title, xlabel=f"% better than {base}")
    shared_legend(canvas)
    return canvas
