"""An experiment is data: what to run, what the paper reports, what it claims, what to show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .claims import Claim, Where

DEVELOPMENT_SEED = 100  # methods are developed and tuned from here on
SEWA_PAPER = "The SeWA paper"
POSTER = "The Lookahead poster"
# Versions of the rule that gives verdicts; see docs/statistics.md.
FIRST_RULE = 1
SECOND_RULE = 2
RULE = 3


@dataclass(frozen=True)
class Table:
    """A table of one metric's means over seeds, and any tables of differences that go with it.

    An axis is "task", "method", "window" or a key of the experiment's grid. A cell gives values to
    some axes, as `{"method": "sewa"}` does.

    Attributes:
        metric: The metric's name in the records.
        rows: The axes along which the rows go.
        columns: The axes along which the columns go.
        where: Values of other axes, which hold for the whole table.
        versus: Adds a table of the paired differences between this cell and the rest of its row.
        average: Whether to add the mean over tasks.
        spread: Whether to show the standard deviation over seeds.
        complete: Whether to show cells that were not run.
        gains: Whether to add a table of gains over the reference method. By default, there is one
            if `versus` is given.
        recovers: Adds a table of each gain as a share of this cell's gain.
    """

    metric: str
    rows: tuple[str, ...] = ("task",)
    columns: tuple[str, ...] = ("method",)
    where: Where = field(default_factory=dict)
    versus: Where | None = None
    average: bool = False
    spread: bool = False
    complete: bool = False
    gains: bool | None = None
    recovers: Where | None = None


@dataclass(frozen=True)
class Figure:
    """A figure, which is saved as PNG and PDF.

    Attributes:
        kind: A key of `report.figures.drawing.PAINTERS`, such as "forest" for the paired gains
            over the reference method, or "lines" for the means along an axis.
        metric: The metric's name in the records. A forest shows each task's first by default.
        x: The axis along which lines go.
        rows: An axis that gets a row of panels for each of its values, or for lines several.
        columns: An axis that gets a column of panels for each of its values.
        where: Values of other axes, or for some kinds the cell that the others are compared with.
        versus: For lines and forests, the cell that differences are from. By default it is the
            reference method or, for lines of only one method, the first value of `x`.
    """

    kind: str
    metric: str = ""
    x: str = "step"
    rows: str | tuple[str, ...] | None = None
    columns: str | None = None
    where: Where = field(default_factory=dict)
    versus: Where | None = None


@dataclass(frozen=True)
class Published:
    """A number from a paper, which tables and verdicts show beside ours.

    Attributes:
        where: Its cell, such as `{"task": "hopper-medium", "method": "sewa"}`.
        metric: The metric's name. With "_sd" at its end, the number is a standard deviation.
        value: The number.
    """

    where: Where
    metric: str
    value: float


@dataclass(frozen=True)
class Result:
    """A table or figure of a paper, which an experiment rebuilds.

    Attributes:
        paper: The heading under which a report lists it.
        name: What the paper calls it.
        claim: The id of the claim that it is there to show.
        summary: What that says, if several claims have the id.
    """

    paper: str
    name: str
    claim: str = "main"
    summary: str = ""


@dataclass(frozen=True)
class Lookalike:
    """Asks how often a study with the paper's few seeds would look like the paper's table.

    Attributes:
        metric: The metric's name in the records.
        method: The method that leads in the paper.
        rivals: The methods that it leads.
    """

    metric: str
    method: str
    rivals: tuple[str, ...]


@dataclass(frozen=True)
class Tuning:
    """Each method takes its best point of a grid on some seeds, and is reported on others.

    Attributes:
        grid: The values to try, by setting. A method tries only the settings that affect it.
        seeds: The number of development seeds.
        first_seed: The first of them. They may not overlap with the experiment's.
        metric: The metric whose mean decides. It may not use test data.
        budget: The most points that a method may try. By default, there is no limit.
    """

    grid: Mapping[str, Sequence[Any]]
    seeds: int = 2
    first_seed: int = DEVELOPMENT_SEED
    metric: str = "validation_loss"
    budget: int | None = None

    @property
    def seed_range(self) -> range:
        """The development seeds."""
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True)
class Experiment:
    """A study: what to run, what to show, and what is claimed.

    Attributes:
        name: The name of its folder.
        title: The heading of its page.
        tasks: The names of its tasks.
        methods: The names of its methods. `named` gives a name to a class in your file.
        grid: The values to sweep, by setting. Each key becomes an axis of tables and figures.
        settings: Settings of the tasks, the methods or the run, which hold throughout.
        skipped: Tasks that run only when they are asked for by name.
        seeds: The number of seeds.
        first_seed: The first of them.
        default_scale: The default of --scale.
        scales: By scale, the fields that differ there.
        tables: Its tables. By default there is one for each metric.
        figures: Its figures. Without tables, there is one by default.
        published: The paper's numbers.
        claims: What gets a verdict.
        main_claims: How many of the first claims its conclusion states.
        notes: Paragraphs for its page.
        recipe_assumed: Whether the paper leaves the training settings open. Verdicts then say so.
        data: The default of --data. Several sources run in turn.
        labels: Headings, by method.
        registered: Whether its seeds were fixed in advance. All are then needed, and no more count.
        margin: A difference within this fraction of the baseline's mean is negligible.
        rule: The version of the verdict rule that its protocol names.
        confirmed_by: A larger, registered experiment that asks the same question.
        published_seeds: The number of seeds behind each of the paper's numbers.
        lookalike: Adds how often that few of our seeds look like the paper's table.
        tuning: Settings to choose first, on other seeds.
        reference: The method that gains are over.
        declared_in: Its place as file.py:NAME, which is filled in when it is loaded from a file.
        ranked_by: Metrics that make it a leaderboard, which the first ranks. A method that
            --methods adds then joins its own, whose committed records are used.
        papers: By method, the paper that a ranking credits.
        results: Which tables and figures of which paper it is.
        part_of: An experiment with the same runs, which shows and judges all of this one.
    """

    name: str
    title: str
    tasks: tuple[str, ...]
    methods: tuple[str, ...]
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()
    seeds: int = 3
    first_seed: int = 0
    default_scale: str = "small"
    scales: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tables: tuple[Table, ...] = ()
    figures: tuple[Figure, ...] = ()
    published: tuple[Published, ...] = ()
    claims: tuple[Claim, ...] = ()
    notes: tuple[str, ...] = ()
    recipe_assumed: bool = False
    data: str | tuple[str, ...] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    registered: bool = False
    margin: float = 0.01
    rule: int = RULE
    confirmed_by: str = ""
    published_seeds: int = 3
    lookalike: Lookalike | None = None
    tuning: Tuning | None = None
    reference: str = "sgd"
    declared_in: str = ""
    part_of: str = ""
    main_claims: int = 1
    results: tuple[Result, ...] = ()
    ranked_by: tuple[str, ...] = ()
    papers: Mapping[str, str] = field(default_factory=dict)

    def at(self, scale: str) -> "Experiment":
        """Return a copy with a scale's fields, whose settings are added to the general ones."""
        changes = dict(self.scales.get(scale, {}))
        changes["settings"] = {**self.settings, **changes.get("settings", {})}
        return replace(self, **changes)

    @property
    def seed_range(self) -> range:
        """The seeds that are reported."""
        return range(self.first_seed, self.first_seed + self.seeds)


def published(
    metric: str, axis: str, headings: Iterable[Any], values: Iterable[float | None], **where: Any
) -> tuple[Published, ...]:
    """One printed row of a paper's table, whose columns lie along `axis`. None is an empty cell."""
    return tuple(
        Published({**where, axis: heading}, metric, value)
        for heading, value in zip(headings, values, strict=True)
        if value is not None
    )
