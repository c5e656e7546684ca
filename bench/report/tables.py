"""A view's tables: means beside the paper's numbers, paired differences, and cost."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..records.gains import FEWEST_FOR_EMPHASIS, extra_cost, share_recovered
from ..records.views import ALL, View, measurement
from ..spec.experiment import Table, Where
from ..spec.intervals import mean_interval
from .labels import describe, file_name, label, provenance, seed_counts, shortfall
from .sheet import Entry, Sheet
from .summaries import COSTS as COSTS
from .summaries import cost, lookalike, tuning
from .summaries import headline as headline

Line = tuple[list[str], dict[str, Any]]  # a row's or column's labels, and its coordinates
Cell = Callable[[Where, str], tuple[Entry, dict[str, Any]]]  # from a place and its column's head
OWN_NAMES = ("cost", "lookalike", "tuning")


def sheets(view: View) -> list[Sheet]:
    if not view.cells:
        return []
    found = []
    for table in view.experiment.tables:
        found += [means(view, table), differences(view, table)]
        found += [gains(view, table), recovered(view, table)]
    more = lookalike(view), tuning(view), cost(view)
    return [sheet for sheet in [*found, *more] if sheet and sheet.rows]


def sheet_names(view: View) -> list[str]:
    """Those of the empty ones too."""
    ends = ("", "-paired", "-gains", "-recovered")
    return [*OWN_NAMES, *(_name(one) + end for one in view.experiment.tables for end in ends)]


def _lines(view: View, table: Table, axes: Sequence[str]) -> Iterator[Line]:
    choices = []
    for axis in axes:
        values = view.values(axis, declared_too=table.complete)
        with_average = axis == "task" and table.average and len(values) > 1
        choices.append([*values, None] if with_average else values or [None])
    for values in itertools.product(*choices):
        pairs = list(zip(axes, values, strict=True))
        names = [label(view, axis, v) if v is not None else "Average" for axis, v in pairs]
        yield names, {axis: value for axis, value in pairs if value is not None}


def _columns(view: View, table: Table) -> list[Line]:
    """Without the tasks that have no such metric."""
    measured = {r["task"] for r in view.records if measurement(r, table.metric) is not None}
    without = {record["task"] for record in view.records} - measured
    return [
        line for line in _lines(view, table, table.columns) if line[1].get("task") not in without
    ]


def _paper(view: View, where: Where, metric: str) -> float | None:
    if "task" not in where and set(view.averaged_tasks) != set(view.experiment.tasks):
        return None  # the paper's mean is over other tasks than ours
    return view.published(where, metric)


def _start_row(view: View, table: Table, names: list[str]) -> tuple[list[Entry], dict[str, Any]]:
    numbers = {"scale": view.scale, "data": " ".join(view.data)}
    return [Entry(name) for name in names], numbers | dict(zip(table.rows, names, strict=True))


def _counts(head: str, n: int, failed: set[int]) -> dict[str, int]:
    return {f"{head} (n)": n, f"{head} (failed)": len(failed)}


def _name(table: Table) -> str:
    name = "-".join([table.metric, *(f"{axis}-{value}" for axis, value in table.where.items())])
    return file_name(name) + "-metric" * (name in OWN_NAMES)


def _title(view: View, table: Table) -> str:
    title = view.metric(table.metric).title
    qualifiers = [describe(view, table.where)]
    if table.where.get("window") == ALL:
        qualifiers.append("mean over all windows")
    return ", ".join([title, *filter(None, qualifiers)])


def _is_best(view: View, table: Table, where: Where, mean: float) -> bool:
    """Among the methods if they are the rows, and otherwise along the row."""
    by_rows = table.rows == ("method",) or table.columns == ("task",)
    lines = _lines(view, table, table.rows if by_rows else table.columns)
    rivals = [view.by_seed({**where, **line}, table.metric) for _, line in lines]
    sign = view.metric(table.metric).sign
    scores = [sign * float(np.mean(list(one.values()))) for one in rivals if one]
    return sign * mean == max(scores) > min(scores)


def means(view: View, table: Table) -> Sheet:
    metric, columns = view.metric(table.metric), _columns(view, table)
    rows, all_numbers, any_paper, usual = [], [], False, seed_counts(view)[-1]
    for names, row in _lines(view, table, table.rows):
        places = [{**table.where, **row, **column} for _, column in columns]
        samples = [list(view.by_seed(where, table.metric).values()) for where in places]
        if not (table.complete or any(samples) or any(map(view.failed, places))):
            continue
        entries, numbers = _start_row(view, table, names)
        for (heads, _), where, values in zip(columns, places, samples, strict=True):
            head, paper = ", ".join(heads), _paper(view, where, table.metric)
            aside = "" if paper is None else metric.format(paper)
            failed, best = view.failed_seeds(where), False
            text = f"{len(failed)} failed" if failed else "not run"
            numbers |= {head: None} | _counts(head, len(values), failed)
            if values:
                mean = float(np.mean(values))
                numbers[head] = float(f"{mean:.7g}")
                enough = len(values) >= FEWEST_FOR_EMPHASIS
                best = enough and not failed and _is_best(view, table, where, mean)
                text = metric.format(mean)
                if table.spread and len(values) > 1:
                    text += f" ± {metric.format(float(np.std(values, ddof=1)), beside=mean)}"
                text += shortfall(len(values), failed, usual)
            if paper is not None:
                numbers[f"{head} (paper)"], any_paper = round(paper, 4), True
                deviation = view.published(where, f"{table.metric}_sd") if table.spread else None
                aside += "" if deviation is None else f" ± {metric.format(deviation)}"
            entries.append(Entry(text, aside, best))
        rows.append(entries)
        all_numbers.append(numbers)

    caption = f"Mean{' ± standard deviation' * (table.spread and usual > 1)} over seeds"
    caption += ", with the paper's number in brackets" if any_paper else ""
    header = [*table.rows, *(", ".join(heads) for heads, _ in columns)]
    title = _title(view, table)
    caption = f"{caption}. {provenance(view)}"
    title = title[0].upper() + title[1:]
    return Sheet(_name(table), title, caption, header, rows, len(table.rows), all_numbers)


def differences(view: View, table: Table) -> Sheet | None:
    if table.versus is None:
        return None
    title = f"{describe(view, table.versus)} minus each other: {_title(view, table)}"
    return _paired(view, table, table.versus, -1, "-paired", title)


def gains(view: View, table: Table) -> Sheet | None:
    wanted = table.versus is not None if table.gains is None else table.gains
    if not wanted or "method" not in (*table.rows, *table.columns):
        return None
    reference = {"method": view.reference}
    if table.versus and view.reference != view.experiment.reference:
        return None  # the declared comparison stands alone
    title = f"Each method minus {describe(view, reference)}: {_title(view, table)}"
    return _paired(view, table, reference, +1, "-gains" if table.versus else "-paired", title)


def _paired(view: View, table: Table, versus: Where, sign: int, suffix: str, title: str) -> Sheet:
    """Each cell minus its `versus`, times `sign`."""
    metric, usual = view.metric(table.metric), seed_counts(view)[-1]

    def cell(where: Where, head: str) -> tuple[Entry, dict[str, Any]]:
        own, other = view.paired(where, {**where, **versus}, table.metric)
        failed = view.failed_seeds({**where, **versus}, where)
        itself = versus.items() <= where.items() or (
            len(own) > 0 and view.select(where) == view.select({**where, **versus})
        )
        if itself or not (len(own) or failed):
            return Entry(""), {}
        numbers = {head: None, f"{head} (95% half-width)": None} | _counts(head, len(own), failed)
        if not len(own):
            return Entry(f"{len(failed)} failed"), numbers
        interval = mean_interval(sign * (own - other))
        text, half = metric.format(interval.estimate, True), interval.high - interval.estimate
        text += f" ± {metric.format(half, True)[1:]}" if interval.bounded else ""
        strong = not failed and len(own) >= FEWEST_FOR_EMPHASIS and interval.low * interval.high > 0
        return Entry(text + shortfall(len(own), failed, usual), strong=strong), numbers | {
            head: float(f"{interval.estimate:.5g}"),
            f"{head} (95% half-width)": float(f"{half:.5g}") if interval.bounded else None,
        }

    caption = (
        "Differences paired by seed, with 95% Student's t intervals; bold ones exclude zero, with "
        "three seeds or more. They aren't corrected for their number."
    )
    return _beside(view, table, versus, cell, suffix, title, caption)


def recovered(view: View, table: Table) -> Sheet | None:
    if (target := table.recovers) is None:
        return None
    reference, usual = {"method": view.reference}, seed_counts(view)[-1]

    def cell(where: Where, head: str) -> tuple[Entry, dict[str, Any]]:
        share = share_recovered(view, where, target, table.metric)
        if share is None or reference.items() <= where.items():
            return Entry(""), {}
        n, failed = (
            len(view.paired(where, {**where, **target}, table.metric)[0]),
            view.failed_seeds(where),
        )
        text = f"{share.estimate:.0f}% [{share.low:.0f}, {share.high:.0f}]"
        extra = extra_cost(view, where)
        numbers = {
            head: round(share.estimate, 2),
            f"{head} (95% low)": round(share.low, 2),
            f"{head} (95% high)": round(share.high, 2),
            f"{head} (extra cost)": round(extra, 2),
        }
        cost = f"costs {extra:+.0f}%" if extra > 0 else ""
        return Entry(text + shortfall(n, failed, usual), cost), numbers | _counts(head, n, failed)

    name = describe(view, target)
    title = f"Share of the gain of {name}: {_title(view, table)}"
    caption = (
        f"0% is {describe(view, reference)}, and 100% is {name}. The 95% intervals (Fieller's) "
        f"allow for the noise of both gains. Where the gain of {name} isn't clear, there is no "
        "share. A cost is further batches, in percent of the run's."
    )
    return _beside(view, table, reference, cell, "-recovered", title, caption)


def _beside(
    view: View, table: Table, versus: Where, cell: Cell, suffix: str, title: str, caption: str
) -> Sheet:
    """A table's rows and columns, without `versus` itself, and without rows that stay empty."""
    columns = [
        (", ".join(heads), column)
        for heads, column in _columns(view, replace(table, complete=False))
        if not versus.items() <= column.items()
    ]
    rows, all_numbers = [], []
    for names, row in _lines(view, table, table.rows):
        entries, numbers = _start_row(view, table, names)
        cells = [cell({**table.where, **row, **column}, head) for head, column in columns]
        if any(own for _, own in cells):
            rows.append(entries + [entry for entry, _ in cells])
            all_numbers.append(numbers | {k: v for _, own in cells for k, v in own.items()})
    caption = f"{caption} {provenance(view, notes=False)}"
    header = [*table.rows, *(head for head, _ in columns)]
    return Sheet(_name(table) + suffix, title, caption, header, rows, len(table.rows), all_numbers)
