"""A view's tables: means beside the paper's numbers, paired differences, and shares of a gain."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..records.gains import FEWEST_FOR_EMPHASIS, extra_cost, share_recovered
from ..records.views import View, measurement
from ..spec.claims import ALL, Where
from ..spec.experiment import Table
from ..spec.intervals import mean_interval
from .labels import describe, file_name, label, provenance, seed_counts, share_text, shortfall
from .ranking import ranking
from .sheet import Entry, Sheet
from .summaries import cost, lookalike, source_columns, tuning

SUMMARY_NAMES = ("cost", "lookalike", "ranking", "tuning")
SUFFIXES = ("", "-paired", "-gains", "-recovered")  # of the sheets that one `Table` can give


@dataclass(frozen=True)
class Line:
    """A row or a column: a label for each of its axes, and its values on them."""

    labels: list[str]
    where: dict[str, Any]

    @property
    def heading(self) -> str:
        """Its labels as one text."""
        return ", ".join(self.labels)


@dataclass(frozen=True)
class Cell:
    """What a cell shows, and its numbers by CSV column. One without numbers is empty."""

    entry: Entry
    numbers: dict[str, Any] = field(default_factory=dict)


EMPTY = Cell(Entry(""))


def sheets(view: View) -> list[Sheet]:
    """Every table of a view's results that has any rows."""
    if not view.cells:
        return []
    found = [ranking(view)]
    for table in view.experiment.tables:
        found += [make(view, table) for make in (means, differences, gains, recovered)]
    found += [lookalike(view), tuning(view), cost(view)]
    return [sheet for sheet in found if sheet and sheet.rows]


def sheet_names(view: View) -> list[str]:
    """The name of every table that a view could have, even if it is empty now."""
    names: list[str] = list(SUMMARY_NAMES)
    for table in view.experiment.tables:
        names += [_name(table) + suffix for suffix in SUFFIXES]
    return names


def means(view: View, table: Table) -> Sheet:
    """The mean over seeds in each cell, beside the paper's number."""
    columns = _columns(view, table)
    usual = seed_counts(view)[-1]
    rows = []
    for row in _lines(view, table, table.rows):
        places = [{**table.where, **row.where, **column.where} for column in columns]
        was_run = any(view.by_seed(where, table.metric) or view.failed(where) for where in places)
        if was_run or table.complete:
            cells = [
                _mean_cell(view, table, usual, where, column.heading)
                for where, column in zip(places, columns, strict=True)
            ]
            rows.append((row, cells))

    caption = "Mean ± standard deviation" if table.spread and usual > 1 else "Mean"
    caption += " over seeds"
    if any(cell.entry.aside for _, cells in rows for cell in cells):
        caption += ", with the paper's number in brackets"
    title = _title(view, table)
    return _sheet(
        view,
        table,
        columns,
        rows,
        suffix="",
        title=title[0].upper() + title[1:],
        caption=f"{caption}. {provenance(view)}",
    )


def _mean_cell(view: View, table: Table, usual: int, where: Where, heading: str) -> Cell:
    """`usual` is the largest number of seeds that any cell has."""
    metric = view.metric(table.metric)
    values = list(view.by_seed(where, table.metric).values())
    failed = view.failed_seeds(where)
    numbers: dict[str, Any] = {heading: None} | _counts(heading, len(values), failed)

    text = f"{len(failed)} failed" if failed else "not run"
    is_best = False
    if values:
        mean = float(np.mean(values))
        numbers[heading] = float(f"{mean:.7g}")
        text = metric.format(mean)
        if table.spread and len(values) > 1:
            text += f" ± {metric.format(float(np.std(values, ddof=1)), beside=mean)}"
        text += shortfall(len(values), failed, usual)
        if len(values) >= FEWEST_FOR_EMPHASIS and not failed:
            is_best = _is_best(view, table, where, mean)

    aside = ""
    paper = _paper(view, where, table.metric)
    if paper is not None:
        numbers[f"{heading} (paper)"] = round(paper, 4)
        aside = metric.format(paper)
        deviation = view.published(where, f"{table.metric}_sd")
        if table.spread and deviation is not None:
            aside += f" ± {metric.format(deviation)}"
    return Cell(Entry(text, aside=aside, strong=is_best), numbers)


def _is_best(view: View, table: Table, where: Where, mean: float) -> bool:
    """Among the methods if they are the rows, and otherwise along the row."""
    down_the_column = table.rows == ("method",) or table.columns == ("task",)
    sign = view.metric(table.metric).sign
    scores = []
    for line in _lines(view, table, table.rows if down_the_column else table.columns):
        rival = view.by_seed({**where, **line.where}, table.metric)
        if rival:
            scores.append(sign * float(np.mean(list(rival.values()))))
    return sign * mean == max(scores) > min(scores)


def _paper(view: View, where: Where, metric: str) -> float | None:
    if "task" not in where and set(view.averaged_tasks) != set(view.experiment.tasks):
        return None  # the paper's mean is over other tasks than ours
    return view.published(where, metric)


def differences(view: View, table: Table) -> Sheet | None:
    """The table's `versus` cell minus each other, paired by seed."""
    if table.versus is None:
        return None
    title = f"{describe(view, table.versus)} minus each other: {_title(view, table)}"
    return _paired(view, table, table.versus, sign=-1, suffix="-paired", title=title)


def gains(view: View, table: Table) -> Sheet | None:
    """Each method minus the reference method, paired by seed."""
    wanted = table.versus is not None if table.gains is None else table.gains
    if not wanted or "method" not in (*table.rows, *table.columns):
        return None
    if table.versus and view.reference != view.experiment.reference:
        return None  # the declared comparison stands alone
    reference = {"method": view.reference}
    title = f"Each method minus {describe(view, reference)}: {_title(view, table)}"
    suffix = "-gains" if table.versus else "-paired"
    return _paired(view, table, reference, sign=+1, suffix=suffix, title=title)


def _paired(view: View, table: Table, versus: Where, sign: int, suffix: str, title: str) -> Sheet:
    """Each cell minus its `versus`, times `sign`."""
    caption = (
        "Differences paired by seed, with 95% Student's t intervals; bold ones exclude zero, with "
        "three seeds or more. They aren't corrected for their number."
    )
    usual = seed_counts(view)[-1]
    make_cell = partial(_difference_cell, view, table, usual, versus, sign)
    return _against(view, table, versus, make_cell, suffix=suffix, title=title, caption=caption)


def _difference_cell(
    view: View, table: Table, usual: int, versus: Where, sign: int, where: Where, heading: str
) -> Cell:
    other = {**where, **versus}
    values, baselines = view.paired(where, other, table.metric)
    n = len(values)
    failed = view.failed_seeds(other, where)
    # Two cells hold the same records if they differ only in an axis that doesn't affect those.
    is_itself = versus.items() <= where.items() or (n and view.select(where) == view.select(other))
    if is_itself or not (n or failed):
        return EMPTY

    half_width_column = f"{heading} (95% half-width)"
    numbers: dict[str, Any] = {heading: None, half_width_column: None} | _counts(heading, n, failed)
    if not n:
        return Cell(Entry(f"{len(failed)} failed"), numbers)

    metric = view.metric(table.metric)
    interval = mean_interval(sign * (values - baselines))
    text = metric.format_difference(interval.estimate, interval.half_width)
    numbers[heading] = float(f"{interval.estimate:.5g}")
    if interval.half_width is not None:
        numbers[half_width_column] = float(f"{interval.half_width:.5g}")
    excludes_zero = interval.low * interval.high > 0
    strong = excludes_zero and not failed and n >= FEWEST_FOR_EMPHASIS
    return Cell(Entry(text + shortfall(n, failed, usual), strong=strong), numbers)


def recovered(view: View, table: Table) -> Sheet | None:
    """Each method's gain over the reference, as a share of the gain of the table's `recovers`."""
    target = table.recovers
    if target is None:
        return None
    reference = {"method": view.reference}
    name = describe(view, target)
    title = f"Share of the gain of {name}: {_title(view, table)}"
    caption = (
        f"0% is {describe(view, reference)}, and 100% is {name}. The 95% intervals (Fieller's) "
        f"allow for the noise of both gains. Where the gain of {name} isn't clear, there is no "
        "share. A cost is further batches, in percent of the run's."
    )
    usual = seed_counts(view)[-1]
    make_cell = partial(_share_cell, view, table, usual, target)
    return _against(
        view, table, reference, make_cell, suffix="-recovered", title=title, caption=caption
    )


def _share_cell(
    view: View, table: Table, usual: int, target: Where, where: Where, heading: str
) -> Cell:
    share = share_recovered(view, where, target, table.metric)
    if share is None or where.get("method") == view.reference:
        return EMPTY
    values, _ = view.paired(where, {**where, **target}, table.metric)
    failed = view.failed_seeds(where)
    extra = extra_cost(view, where)
    numbers = {
        heading: round(share.estimate, 2),
        f"{heading} (95% low)": round(share.low, 2),
        f"{heading} (95% high)": round(share.high, 2),
        f"{heading} (extra cost)": round(extra, 2),
    }
    text = share_text(share) + shortfall(len(values), failed, usual)
    aside = f"costs {extra:+.0f}%" if extra > 0 else ""
    return Cell(Entry(text, aside=aside), numbers | _counts(heading, len(values), failed))


def _against(
    view: View,
    table: Table,
    versus: Where,
    make_cell: Callable[[Where, str], Cell],
    *,
    suffix: str,
    title: str,
    caption: str,
) -> Sheet:
    """A table's rows and columns, without `versus` itself, and without rows that stay empty."""
    columns = _columns(view, replace(table, complete=False))
    columns = [column for column in columns if not versus.items() <= column.where.items()]
    rows = []
    for row in _lines(view, table, table.rows):
        cells = [
            make_cell({**table.where, **row.where, **column.where}, column.heading)
            for column in columns
        ]
        if any(cell.numbers for cell in cells):
            rows.append((row, cells))
    caption = f"{caption} {provenance(view, notes=False)}"
    return _sheet(view, table, columns, rows, suffix=suffix, title=title, caption=caption)


def _sheet(
    view: View,
    table: Table,
    columns: list[Line],
    rows: list[tuple[Line, list[Cell]]],
    *,
    suffix: str,
    title: str,
    caption: str,
) -> Sheet:
    """Put each row's labels before its cells."""
    entries = []
    numbers = []
    for row, cells in rows:
        entries.append([*map(Entry, row.labels), *(cell.entry for cell in cells)])
        values = source_columns(view) | dict(zip(table.rows, row.labels, strict=True))
        for cell in cells:
            values |= cell.numbers
        numbers.append(values)
    return Sheet(
        name=_name(table) + suffix,
        title=title,
        caption=caption,
        header=[*table.rows, *(column.heading for column in columns)],
        rows=entries,
        text_columns=len(table.rows),
        numbers=numbers,
    )


def _lines(view: View, table: Table, axes: Sequence[str]) -> Iterator[Line]:
    """A line for each combination of the axes' values. None stands for the mean over an axis."""
    choices = []
    for axis in axes:
        values = view.values(axis, declared_too=table.complete)
        if not values or (axis == "task" and table.average and len(values) > 1):
            values = [*values, None]
        choices.append(values)
    for values in itertools.product(*choices):
        labels = []
        where = {}
        for axis, value in zip(axes, values, strict=True):
            if value is None:
                labels.append("Average")
            else:
                labels.append(label(view, axis, value))
                where[axis] = value
        yield Line(labels, where)


def _columns(view: View, table: Table) -> list[Line]:
    """A table's columns, without the tasks that have no such metric."""
    unmeasured = {record["task"] for record in view.records}
    for record in view.records:
        if measurement(record, table.metric) is not None:
            unmeasured.discard(record["task"])
    columns = _lines(view, table, table.columns)
    return [column for column in columns if column.where.get("task") not in unmeasured]


def _counts(heading: str, n: int, failed: set[int]) -> dict[str, int]:
    return {f"{heading} (n)": n, f"{heading} (failed)": len(failed)}


def _name(table: Table) -> str:
    name = "-".join([table.metric, *(f"{axis}-{value}" for axis, value in table.where.items())])
    return f"{name}-metric" if name in SUMMARY_NAMES else file_name(name)


def _title(view: View, table: Table) -> str:
    parts = [view.metric(table.metric).title]
    fixed = describe(view, table.where)
    if fixed:
        parts.append(fixed)
    if table.where.get("window") == ALL:
        parts.append("mean over all windows")
    return ", ".join(parts)
