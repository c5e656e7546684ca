"""From files, folders, globs and Hub revisions to the checkpoints of a run, oldest first.

What a file holds is believed before what it is called.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..core.progress import progress
from . import trainers
from .consistency import breaks_off, is_copy, model_difference
from .folders import (
    MODEL_FILES,
    has_weights_suffix,
    is_distributed,
    is_training_state,
    usual_files,
    weights_file,
)
from .formats.distributed import SHARD_SUFFIX
from .formats.torch_file import SHARDS
from .ordering import ADVICE, in_order, is_numbered, says_order, steps_of, telling_names
from .outputs import manifest_path
from .sources import HUB_PREFIX, HubSource, Source, hub_sources
from .trainers.recorded import (
    OTHER_BEST,
    RESUME,
    SIDE_FOLDERS,
    TRAINER_BEST,
    TRAINER_BEST_EMA,
    TRAINER_EMA,
)

Input = Mapping[str, Any] | str | Path

MOMENT = re.compile(r"((checkpoint|ckpt|step|epoch|iter|iteration|update)s?[=_-]?|^)\d+k?$", re.I)
NOTES = (".txt", ".log", ".json", ".jsonl", ".csv", ".yaml", ".yml", ".md", ".png", ".py")
RANK_FILE = re.compile(r"^(bf16_)?(mp|zero_pp)_rank_|_rank_?\d+\.")
ALIAS = re.compile(r"(?<![a-z])(last|latest|best|final)(?![a-z])", re.IGNORECASE)
BEST = re.compile(r"(?<![a-z])best|best(?![a-z])", re.IGNORECASE)  # but not in "asbestos"
NEMO_EMA = "-EMA.ckpt"
COPY = "a copy of"


@dataclass
class Found:
    """The checkpoints behind some inputs.

    Attributes:
        sources: Those that count, oldest first.
        left_out: Why each of the others doesn't, by its name.
        doubt: Why they may not be one run in that order, if there is a reason.
        paths: All that is on disk of them, which no output may replace.
        best_aside: Those that were kept as the best, and have no place among `sources`.
        ema_aside: The trainer's own average of the weights, if it lies beside running means.
    """

    sources: list[Source] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    doubt: str | None = None
    paths: list[Path] = field(default_factory=list)
    best_aside: list[Source] = field(default_factory=list)
    ema_aside: Source | None = None

    @property
    def kept_as_best(self) -> list[Source]:
        """The trainer's best checkpoints, by its own word or else by their names."""
        said = [source.facts.best for source in self.sources if source.facts.best]
        newest = {}  # of names that differ only in their numbers, as `best-3` and `best-7` do
        for source in self.sources:
            for label in (source.label, *source.copies):
                is_best = label.name == said[-1] if said else BEST.search(label.name)
                if is_best:
                    newest[_without_numbers(label.name)] = source
        return list(dict.fromkeys([*newest.values(), *self.best_aside]))

    def leave_out(self, source: Source, reason: str) -> None:
        """Take a source out, and note why."""
        self.sources.remove(source)
        self.left_out[source.name] = reason

    def leave_out_copy(self, copy: Source, original: Source) -> None:
        """Take a copy out. Its name may still say something of the original."""
        self.leave_out(copy, f"it is {COPY} {original.name}")
        original.copies += [copy.label, *copy.copies]


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def find_run(inputs: Sequence[Input], sort: bool = False) -> Found:
    """Find the checkpoints. A folder or glob is always ordered, and the inputs only with `sort`."""
    run = Found()
    for position, given in enumerate(inputs):
        if isinstance(given, Mapping):
            run.sources.append(Source(given, f"checkpoint {position}"))
            continue
        if Path(given).name in SIDE_FOLDERS and len(inputs) > 1:  # as a shell expands `means/*`
            continue
        found = _listed(given)
        _put_in_order(found, were_named=False)
        run.sources += found.sources
        run.left_out |= found.left_out
        run.paths += found.paths
        run.doubt = run.doubt or found.doubt
        run.best_aside += found.best_aside
    if sort and len(inputs) > 1:
        places = [source.path.resolve() if source.path else source.name for source in run.sources]
        if len(set(places)) < len(places):
            raise ValueError("a checkpoint is named twice among the inputs")
        _put_in_order(run, were_named=True)
    _add_baselines_beside_means(run)
    return run


def _add_baselines_beside_means(run: Found) -> None:
    """A running average keeps them in folders beside its files, however those were named."""
    newest = run.sources[-1].path if run.sources else None
    if newest is None:
        return
    emas = sorted(newest.parent.glob(f"{TRAINER_EMA}/step-*"))
    run.paths += emas
    # The best of the latest step is a baseline already, as the last iterate or its EMA.
    repeats = [Path(TRAINER_BEST, newest.name)]
    if emas:
        run.ema_aside = Source(emas[-1])
        repeats.append(Path(TRAINER_BEST_EMA, emas[-1].name))
    for folder in (TRAINER_BEST, TRAINER_BEST_EMA, OTHER_BEST):
        for best in sorted(newest.parent.glob(f"{folder}/[!.]*")):
            run.paths.append(best)
            if Path(folder, best.name) not in repeats:
                run.best_aside.append(Source(best))


def find_model(given: Input, name: str) -> Found:
    """Find the one model that an input stands for. Of a run with no final model, it is the last."""
    if isinstance(given, Mapping):
        return Found([Source(given, name)])
    path = Path(given).expanduser()
    if path.is_dir() and weights_file(path):
        return Found([Source(path)], paths=[path])
    found = find_run([given])
    if found.doubt:
        raise ValueError(f"{given} must stand for one model, but {found.doubt}")
    return Found(found.sources[-1:], paths=found.paths)


def _listed(given: str | Path) -> Found:
    if str(given).startswith(HUB_PREFIX):
        revisions = hub_sources(str(given))
        found = Found([source for source in revisions if source.hashes])
        found.left_out = {s.name: "it holds no weights" for s in revisions if not s.hashes}
        if not found.sources:
            raise ValueError(f"{given} holds no weights under the names that Hugging Face uses")
        return found

    path = Path(given).expanduser()
    _refuse_rank_files(path)
    if path.is_file():
        return Found([Source(path)], paths=[path])
    if path.is_dir() and _is_one_checkpoint(path) and (weights_file(path) or not _is_seed(path)):
        return Found([Source(_simplest(path))], paths=[path])
    return _among(path, _children(path))


def _children(path: Path) -> list[Path]:
    """What a folder or a glob holds, but for hidden files and our earlier averages."""
    if not path.is_dir():
        children = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    elif weights_file(path):  # its loose files are those of the run's final model
        children = sorted(child for child in path.iterdir() if child.is_dir())
    else:
        children = sorted(path.iterdir())
    return [c for c in children if not (c.name.startswith(".") or manifest_path(c).exists())]


def _among(path: Path, children: list[Path]) -> Found:
    for child in children:
        _refuse_rank_files(child)
    candidates = [child for child in children if _holds_weights(child)]
    # If every name has such a word, it is the experiment's name.
    kept = [child for child in candidates if not is_training_state(child)] or candidates
    if not kept:
        raise ValueError(_nothing_in(path, children))

    found = Found([Source(_simplest(child)) for child in kept], paths=candidates)
    for child, source in zip(kept, found.sources, strict=True):
        source.label = child
    for child in set(candidates) - set(kept):
        found.left_out[str(child)] = "it holds no weights"
    for child in _look_alikes(children, kept) - set(candidates):
        found.left_out[str(child)] = "it is in no known format"
    for source in list(found.sources):
        raw = source.label.with_name(source.label.name.removesuffix(NEMO_EMA) + ".ckpt")
        if source.label.name.endswith(NEMO_EMA) and raw in kept:
            found.leave_out(source, f"it is an EMA; '*{NEMO_EMA}' names those alone")
    if path.is_dir() and weights_file(path):
        final = Source(path)
        final.label = path / "final"
        found.sources.append(final)
        found.paths += [child for child in path.iterdir() if child.is_file()]
    return found


def _put_in_order(found: Found, were_named: bool) -> None:
    if len(found.sources) < 2:
        return
    with progress("opening the checkpoints", len(found.sources)) as advance:
        for source in found.sources:
            source.problem()
            advance(1)
    if not were_named:
        _leave_out_strays(found)
    if not _order_by_facts(found):
        by_label = {source.label: source for source in found.sources}
        found.sources = [by_label[label] for label in in_order(list(by_label))]
        if not says_order(list(by_label)):
            first, second = (source.name for source in found.sources[:2])
            found.doubt = f"nothing in {first} and {second} or their names says which is the newest"
        _require_facts_agree(found.sources)
    _leave_out_hub_copies(found)
    found.doubt = found.doubt or _other_run(found.sources) or _written_over(found.sources)


def _leave_out_strays(found: Found) -> None:
    """Decide on the files such as `last.ckpt`, which lie beside those with numbers."""
    names = telling_names([source.label for source in found.sources])
    numbered = [source for source in found.sources if is_numbered(names[source.label])]
    sound = [source for source in numbered if not source.problem()]
    if not sound:
        return
    for source in [source for source in found.sources if source not in numbered]:
        if source.is_remote:
            found.leave_out(source, "its name has no step")
            continue
        problem = source.problem() or model_difference(source.open(), sound[-1].open())
        others = [other for other in found.sources if other is not source and not other.problem()]
        if problem:
            found.leave_out(source, problem)
        elif original := next((o for o in others if is_copy(source.open(), o.open())), None):
            found.leave_out_copy(source, original)
        elif _moments([source, *sound]) is None:
            if not BEST.search(source.label.name):
                raise ValueError(
                    f"{source.name} holds no step, and is no copy of a checkpoint beside it, so "
                    "its place in the run isn't known; leave it out with a glob, or list the "
                    "checkpoints oldest first and pass --keep-order"
                )
            found.leave_out(source, "neither it nor its name has a step, so it is only a baseline")
            found.best_aside.append(source)


def _moments(sources: Sequence[Source]) -> list[tuple[float, ...]] | None:
    """When each was saved, by those counters that all of them hold."""
    counters = []
    for name in ("time", "epoch", "step"):
        values = [getattr(source.facts, name) for source in sources]
        if None not in values:
            counters.append(values)
    if not counters:
        return None
    # A mean over steps comes before the weights of its last step.
    counters.append([source.facts.first_step is None for source in sources])
    return list(zip(*counters, strict=True))


def _order_by_facts(found: Found) -> bool:
    """False if what the files hold leaves their order open."""
    moments = _moments(found.sources)
    if moments is None:
        return False
    together = defaultdict(list)
    for moment, source in zip(moments, found.sources, strict=True):
        together[moment].append(source)

    copies, rivals = {}, []
    for group in together.values():
        first, *others = sorted(group, key=lambda source: bool(ALIAS.search(source.label.name)))
        for other in others:
            if is_copy(other.open(), first.open()):
                copies[other] = first
            else:
                rivals.append((first, other))
    if rivals:
        first, other = rivals[0]
        never_counts = len(together) == 1 and says_order([first.label, other.label])
        if first.facts.step is None or never_counts:
            return False  # such as several saves in one epoch
        found.doubt = f"{first.name} and {other.name} are both of step {first.facts.step:g}"

    found.sources = [source for moment in sorted(together) for source in together[moment]]
    for copy, original in copies.items():
        found.leave_out_copy(copy, original)
    return True


def _require_facts_agree(sources: list[Source]) -> None:
    """Names decided, since some files can't tell. Those that can must not say otherwise."""
    knowing = [source for source in sources if _moments([source])]
    moments = _moments(knowing) or []
    for (older, first), (newer, second) in pairwise(zip(knowing, moments, strict=False)):
        if first > second:
            problems = [source.problem() for source in sources if source.problem()]
            cause = f"{older.name} is named as older than {newer.name}, but holds a later step"
            raise ValueError(problems[0] if problems else f"{cause}; {ADVICE}")


def _leave_out_hub_copies(found: Found) -> None:
    """The latest name stays, since a branch that went wrong most often got the final weights."""
    latest: dict[tuple[str, ...], Source] = {}
    for source in found.sources[::-1]:
        if isinstance(source, HubSource):
            original = latest.setdefault(tuple(sorted(source.hashes.values())), source)
            if original is not source:
                found.leave_out(source, f"its weights are the same as those of {original.name}")


def _other_run(sources: list[Source]) -> str | None:
    marked = [source for source in sources if source.facts.run]
    for older, newer in pairwise(marked):
        if older.facts.run != newer.facts.run[: len(older.facts.run)]:
            return f"{older.name} and {newer.name} are of two runs, as their trainer's logs show"
    return None


def _written_over(sources: list[Source]) -> str | None:
    """A second, shorter run into the same folder leaves the first one's later checkpoints.

    The files' times alone don't show that, since copying a folder mixes them up.
    """
    if len(sources) < 3 or any(source.is_remote or source.problem() for source in sources):
        return None
    *_, second, latest = sorted(range(len(sources)), key=lambda i: sources[i].written_at)
    if not second < latest < len(sources) - 1:
        return None
    around = [sources[second], sources[latest], sources[latest + 1]]
    before, checkpoint, after = (source.open() for source in around)
    if model_difference(before, after) or model_difference(checkpoint, after):
        return None  # that is told when they are read

    steps = [source.facts.step for source in around]
    if None in steps:
        steps = steps_of([source.label for source in around]) or [1, 2, 3]
    earlier_gap, later_gap = np.diff(np.array(steps, float))
    pace = max(1.0, later_gap / earlier_gap) if earlier_gap > 0 else 1.0
    if not breaks_off(before, checkpoint, after, pace):
        return None
    return (
        f"{checkpoint.name} was written last, and {after.name} doesn't follow from its weights, "
        "so they are of two runs"
    )


def _refuse_rank_files(path: Path) -> None:
    if is_distributed(path) or (path.is_dir() and (weights_file(path) or trainers.files_of(path))):
        return
    for file in path.iterdir() if path.is_dir() else [path]:
        if file.suffix == SHARD_SUFFIX and not is_distributed(file.parent):
            raise ValueError(f"{file.parent} is half-written: it has shards but no .metadata")
        if has_weights_suffix(file) and RANK_FILE.search(file.name) and not is_training_state(file):
            raise ValueError(f"{path} holds {SHARDS}")


def _is_one_checkpoint(folder: Path) -> bool:
    """As opposed to a folder of them."""
    if is_distributed(folder) or is_distributed(folder / "weights") or trainers.files_of(folder):
        return True
    moments = [child for child in folder.iterdir() if MOMENT.search(child.name.partition(".")[0])]
    if weights_file(folder) or (folder / "model_index.json").is_file():
        return not any(c.name.startswith("checkpoint-") or weights_file(c) for c in moments)
    if moments or not MOMENT.search(folder.name):
        return False
    weights = usual_files(folder).weights
    loose = [file for file in weights if file.is_file() and file.parent == folder]
    return bool(weights) and not any(is_numbered(file.name) for file in loose)


def _is_seed(folder: Path) -> bool:
    """Named by itself, `runs/0` is likelier a run than a step, if it holds several files."""
    return folder.name.isdigit() and sum(map(has_weights_suffix, folder.iterdir())) > 1


def _holds_weights(path: Path) -> bool:
    if not path.is_dir():
        return has_weights_suffix(path)
    if path.name == MODEL_FILES:
        return False
    return bool(weights_file(path)) or _is_one_checkpoint(path)


def _simplest(path: Path) -> Path:
    """`step_9/model.pt` for `step_9`, if that is its only file of weights."""
    if path.is_dir() and not weights_file(path) and not trainers.files_of(path):
        only, *others = usual_files(path).weights
        if not others and only.is_file() and only.parent == path:
            return only
    return path


def _look_alikes(children: Iterable[Path], found: list[Path]) -> set[Path]:
    """What is named like the checkpoints."""
    stems = {_without_numbers(path.name.partition(".")[0]) for path in found}
    named = [c for c in children if _without_numbers(c.name.partition(".")[0]) in stems]
    return {child for child in named if not child.name.lower().endswith(NOTES)}


def _nothing_in(path: Path, children: list[Path]) -> str:
    if not path.exists() and children:
        return f"nothing that matches {path} is a checkpoint"
    if not path.exists():
        return f"{path} doesn't exist"
    if (path / RESUME).is_dir():
        return (
            f"{path} holds a running average that has never been saved, so its last iterate isn't "
            f"there; `sewa average {path / RESUME}` averages the intervals that it had closed"
        )
    deeper = next((file for file in sorted(path.glob("*/**/*")) if has_weights_suffix(file)), None)
    if deeper and weights_file(deeper.parent):
        return f"{path} holds no checkpoints itself; try {deeper.parent.parent}"
    if deeper:
        pattern = path / "*" / Path(*deeper.relative_to(path).parts[1:])
        return f"{path} holds no checkpoints itself; try {deeper.parent} or '{pattern}'"
    return f"{path} holds no checkpoints; files of another ending can be named one by one"
