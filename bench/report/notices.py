"""What a reader has to know about the records that a page leaves out, or that hold no average."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ..records.record import Header
from ..records.views import View
from .commands import renewal_command
from .labels import counted, label, listed


def warnings(view: View) -> list[str]:
    """A note for each kind of record that is stale, disputed, or holds no average yet."""
    return [*_stale(view), *_disputed(view), *_unaveraged(view)]


def origin(view: View) -> list[str]:
    """A note on the commits behind the records, and on data that can't be had again."""
    sentences = []
    if view.made_at:
        sentences.append(f"Computed by the code of {listed(view.made_at)}.")
    if view.is_retired:
        sentences.append(
            "These rollouts differed from CPU to CPU, and can no longer be generated. The same "
            "command now runs on exact ones, which are never paired with these."
        )
    return [" ".join(sentences)] if sentences else []


def _stale(view: View) -> list[str]:
    by_reason = defaultdict(list)
    for stale in view.stale:
        by_reason[stale.reason].append(stale.record)
    notes = [
        f"Stale, as the {reason} changed, and left out: {_named(records)}."
        for reason, records in by_reason.items()
    ]
    if notes:
        notes.append(f"To renew them, with the same --out: {renewal_command(view)}")
    return notes


def _disputed(view: View) -> list[str]:
    text = "Recorded twice with different numbers, of which the first counts"
    return [f"{text}: {_named(view.disputed)}."] if view.disputed else []


def _unaveraged(view: View) -> list[str]:
    steps = defaultdict(set)
    for record in view.records:
        if record.get("checkpoints") == 0:
            steps[record["method"]].add(record["step"])
    return [
        f"{label(view, 'method', method)} has averaged nothing up to step {max(unaveraged):,}, so "
        "there it shows the weights of training."
        for method, unaveraged in steps.items()
    ]


def _named(records: Sequence[Header]) -> str:
    by_cell = defaultdict(set)
    for record in records:
        by_cell[record["task"], record["method"]].add(record["seed"])
    cells = [f"{task}, {method}, {_spans(seeds)}" for (task, method), seeds in by_cell.items()]
    return f"{counted(len(records), 'record')} ({'; '.join(cells)})"


def _spans(seeds: Collection[int]) -> str:
    """Such as "seeds 0 to 2, 5"."""
    firsts = sorted(seed for seed in seeds if seed - 1 not in seeds)
    lasts = sorted(seed for seed in seeds if seed + 1 not in seeds)
    spans = [str(a) if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True)]
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{noun} {', '.join(spans)}"
