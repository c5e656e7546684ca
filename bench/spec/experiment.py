"""An experiment is data: what to run, what the paper reports, what it claims, what to show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .claims import ALL as ALL
from .claims import Claim, Where

DEVELOPMENT_SEED = 100  # methods are developed and tuned from here on
FIRST_RULE, RULE = 1, 2  # versions of the rule that gives verdicts; see docs/statistics.md


@dataclass(frozen=True)
class Table:
    metric: str
    rows: tuple[str, ...] = ("task",)
    columns: tuple[str, ...] = ("method",)
    where: Where = field(default_factory=dict)
    versus: Where | None = None  # adds a table of paired differences from this cell of each row
    average: bool = False  # adds the mean over tasks
    spread: bool = False  # shows the standard deviation over seeds
    complete: bool = False  # shows cells that were not run
    gains: bool | None = None  # adds the gains over the reference; by default, with `versus`
    recovers: Where | None = None  # adds each gain as a share of this cell's


@dataclass(frozen=True)
class Figure:
    kind: str  # a key of report.drawing.KINDS
    metric: str = ""
    x: str = "step"
    rows: str | None = None  # the axes along which panels repeat
    columns: str | None = None
    where: Where = field(default_factory=dict)


@dataclass(frozen=True)
class Published:
    where: Where
    metric: str
    value: float


@dataclass(frozen=True)
class Lookalike:
    """How often would a study with the paper's few seeds look like the paper's table?"""

    metric: str
    method: str
    rivals: tuple[str, ...]


@dataclass(frozen=True)
class Tuning:
    """Each method takes its best point of the grid on these seeds, and is reported on others."""

    grid: Mapping[str, Sequence[Any]]
    seeds: int = 2
    first_seed: int = DEVELOPMENT_SEED
    metric: str = "validation_loss"

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    tasks: tuple[str, ...]
    methods: tuple[str, ...]
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()  # tasks that run only when they are asked for by name
    seeds: int = 3
    first_seed: int = 0
    default_scale: str = "small"
    scales: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # fields that differ
    tables: tuple[Table, ...] = ()
    figures: tuple[Figure, ...] = ()
    published: tuple[Published, ...] = ()
    claims: tuple[Claim, ...] = ()
    notes: tuple[str, ...] = ()
    recipe_assumed: bool = False
    data: str | tuple[str, ...] | None = None  # the default of --data; several run in turn
    labels: Mapping[str, str] = field(default_factory=dict)  # headings, by method
    registered: bool = False  # its seeds were fixed in advance: all are needed, and no more count
    margin: float = 0.01  # a difference within this fraction of the baseline's mean is negligible
    rule: int = RULE  # the version of the verdict rule that its protocol names
    confirmed_by: str = ""  # a larger, registered experiment that asks the same question
    published_seeds: int = 3  # behind each of the paper's numbers
    lookalike: Lookalike | None = None
    tuning: Tuning | None = None
    reference: str = "sgd"  # gains are over this method
    declared_in: str = ""  # as file.py:NAME, if it isn't built in
    part_of: str = ""  # an experiment with the same runs, which shows and judges all of this one

    def at(self, scale: str) -> "Experiment":
        changes = dict(self.scales.get(scale, {}))
        changes["settings"] = {**self.settings, **changes.get("settings", {})}
        return replace(self, **changes)

    @property
    def seed_range(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)


def published(
    metric: str, columns: str, heads: Iterable[Any], values: Iterable[float | None], **where: Any
) -> tuple[Published, ...]:
    """One printed row of a paper's table."""
    cells = zip(heads, values, strict=True)
    return tuple(
        Published({**where, columns: head}, metric, value)
        for head, value in cells
        if value is not None
    )
