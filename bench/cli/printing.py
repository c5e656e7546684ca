"""What `compare`, `average` and `soup` print."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from ...methods.checkpoints.ordering import with_every_weight_set
from ...methods.checkpoints.outputs import manifest_path
from ...methods.checkpoints.series import Series
from ...methods.checkpoints.sources import HubSource
from ...methods.posthoc.candidates import Candidate
from ...methods.posthoc.comparison import Comparison, plain
from ...methods.posthoc.result import Result

MOST_WEIGHTS_SHOWN = 40
RUNNERS_UP = 4
MOST_NAMED = 3
HEADINGS = {
    "also_averaged": "also averaged",
    "copied": "copied from the newest",
    "left_out": "left out",
}


def show_run(series: Series) -> None:
    """Print the inputs as they are understood. Raise ValueError if any can't be averaged."""
    trainers = sorted({source.facts.trainer for source in series.sources} - {""})
    print(f"trainer: {', '.join(trainers) or 'not known, so the order is that of the names'}")
    problems = [_problem(series, index) for index in range(len(series))]
    for index, source in enumerate(series.sources):
        line = f"{index:4}  {series.unit} {series.steps[index]:<8.12g}  {source.name}"
        if isinstance(source, HubSource):
            line += f"  commit {source.commit[:8]}, {sum(source.files.values()):,} bytes"
        print(f"{line}  PROBLEM: {problems[index]}" if problems[index] else line)
    baselines = series.baselines
    if not (series.template.is_remote or any(problems)):
        baselines = with_every_weight_set(baselines)
    for baseline in baselines:
        place = f", under {baseline.weight_set}" if baseline.weight_set else ""
        print(f"baseline ({baseline.role}): {baseline.source.name}{place}")
    for source in series.sources:
        for copy in source.copies:
            print(f"left out: {copy}, as it is a copy of {source.name}")
    for name, reason in series.order.left_out.items():
        print(f"left out: {name}, as {reason}")

    remote = [source for source in series.sources if isinstance(source, HubSource)]
    if remote:
        size = sum(sum(source.files.values()) for source in remote)
        print(f"All of them are {size:,} bytes. Only those that get a weight are downloaded.")
    if any(problems):
        count = len(list(filter(None, problems)))
        raise ValueError(f"{count} of {len(series)} checkpoints have problems")
    doubt = series.order.doubt
    if not (doubt or remote or series.unit == "model"):
        doubt = series.why_not_one_run()
    if doubt:
        warnings.warn(f"these don't look like one run: {doubt}", stacklevel=1)


def _problem(series: Series, index: int) -> str | None:
    if series.sources[index].is_remote or series.sources[-1].is_remote:
        return None
    try:
        series.checkpoint(index)
        for name in series.shapes:
            series.require_finite(index, name)
    except ValueError as error:
        return str(error)
    return None


def show_table(comparison: Comparison) -> None:
    """Print the baselines, the winner and the runners-up, and what the race cost."""
    measure = comparison.measure
    header = [
        "  model",
        "method",
        f"choosing {measure}",
        f"held-out {measure}",
        "gain, 95% interval",
    ]
    rows = [_row(candidate, comparison) for candidate in _shown(comparison)]
    columns = [c for c in range(len(header)) if any(row[c] for row in rows)]
    widths = {c: max(len(row[c]) for row in [header, *rows]) for c in columns}
    print()
    for row in [header, *rows]:
        print("  ".join(row[c].ljust(widths[c]) for c in columns).rstrip())
    skipped = defaultdict(list)
    for candidate in comparison.candidates:
        if candidate.skipped:
            skipped[candidate.skipped].append(candidate.label)
    for reason, labels in skipped.items():
        names = ", ".join(labels) if len(labels) <= MOST_NAMED else f"{len(labels)} candidates"
        print(f"  skipped {names}: {reason}")

    tried = sum(not candidate.skipped for candidate in comparison.candidates)
    seconds = comparison.seconds
    unit = "passes" if comparison._race.run.in_model else "runs"
    print(
        f"  {tried} candidates took {comparison.spent:.3g} {unit} and {seconds['all']:.0f} s, "
        f"{seconds['model'] / seconds['all']:.0%} of it for measuring.\n"
    )


def _shown(comparison: Comparison) -> list[Candidate]:
    """Those that were held out, and the best of those that stayed in the race to its end."""
    sign = -1 if comparison.higher_is_better else 1
    shown = []
    finalists = []
    for candidate in comparison.candidates:
        is_leader = candidate is comparison.leader
        if candidate.is_baseline or candidate.held_out is not None or is_leader:
            shown.append(candidate)
        elif candidate.batches >= comparison.leader.batches and not candidate.skipped:
            finalists.append(candidate)
    finalists.sort(key=lambda candidate: sign * (candidate.choosing or 0.0))
    return shown + finalists[:RUNNERS_UP]


def _row(candidate: Candidate, comparison: Comparison) -> list[str]:
    mark = "* " if candidate is comparison.recommended else "  "
    values = ["" if v is None else plain(v, 5) for v in (candidate.choosing, candidate.held_out)]
    gain = "" if candidate.gain is None else plain(candidate.gain, 3)
    if candidate is comparison.baseline:
        gain = "the baseline"
    if candidate.gain_interval:
        low, high = candidate.gain_interval
        gain += f" [{plain(low, 3)}, {plain(high, 3)}]"
    # The description says all that the settings of these would.
    label = (
        candidate.method
        if candidate.is_baseline or candidate.method == "earlier"
        else candidate.label
    )
    return [mark + candidate.description, label, *values, gain]


def show_result(result: Result, output: Path | None, has_replaced: bool) -> None:
    """Print the weight of each input, how the result measures, and what was written."""
    coefficients = result.coefficients[-len(result.names) :]
    used = np.flatnonzero(coefficients)
    by_weight = used[np.argsort(abs(coefficients[used]), kind="stable")]
    hidden, shown = by_weight[:-MOST_WEIGHTS_SHOWN], by_weight[-MOST_WEIGHTS_SHOWN:]
    if len(hidden):
        print(f"{coefficients[hidden].sum():9.5f}  {len(hidden)} others, which the manifest lists")
    for index in sorted(shown):
        print(f"{coefficients[index]:9.5f}  {result.names[index]}")

    if result.baseline and not result.comparison:
        name, value = result.baseline
        losses = result.losses
        print(
            f"{result.measured}: result {losses['result']:.5g}, {name} {value:.5g}, "
            f"uniform mean {losses['uniform']:.5g}"
        )
    if output is None or result.manifest is None:
        print("Nothing was written; name the output with -o.")
        return
    if not result.losses and len(used) > 1:
        print("This average is untested. Given data, it would be measured against what you have.")
    for key, heading in HEADINGS.items():
        if result.manifest[key]:
            print(f"{heading}: {', '.join(result.manifest[key])}")
    for note in result.manifest["notes"]:
        print(note)
    name = f"the folder {output}" if output.is_dir() else output
    print(f"{'replaced' if has_replaced else 'wrote'} {name} and {manifest_path(output)}")
