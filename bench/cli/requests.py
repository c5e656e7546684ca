"""From the options of `compare`, `average` and `soup` to keywords, and to the files beside -o."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...methods.checkpoints.outputs import (
    MANIFEST_SUFFIX,
    atomically,
    carries_mark,
    guard,
    manifest_path,
    require_apart,
)
from ...methods.checkpoints.series import Series
from ...methods.checkpoints.writing import check_output
from ...methods.core.assignments import parse_value, read_assignments
from ...methods.core.plugins import load_object
from ...methods.core.progress import say, shown_by
from ...methods.objectives import image_objective, text_objective
from ...methods.objectives.command import Command
from ...methods.objectives.spec import KEYWORDS, find_device
from ...methods.posthoc.result import Result
from ..run.progress import Terminal
from . import printing
from .options import Reports, Shared

SOURCES = ("text", "images", "objective", "command")
IMAGE_OPTIONS = ("model", "examples", "metric", "trust_remote_code")
TEXT_OPTIONS = (*IMAGE_OPTIONS, "columns", "label_column", "length", "loss_on", "encoding")
RUN_SETTINGS = {"batchnorm": str, "max_batches": int, "seed": int}
FLAGS = {"columns": "column", "json_file": "json", "max_batches": "set max_batches"}
PLOT_SUFFIXES = (".png", ".pdf", ".svg")


class Request:
    """The options of one command, checked against each other.

    Args:
        options: Those that all three commands have.
        reports: Those for a comparison's numbers, if the command has them.
        compares: Whether the command makes a comparison, if it has something to measure on.
        has_logged_score: Whether it was given --by.
    """

    def __init__(
        self,
        options: Shared,
        reports: Reports | None,
        compares: bool,
        has_logged_score: bool = False,
    ) -> None:
        self.options = options
        self.has_logged_score = has_logged_score
        self.replaces_earlier = bool(options.output and manifest_path(options.output).exists())
        sources = [name for name in SOURCES if getattr(options, name)]
        if len(sources) > 1:
            raise ValueError(f"pass only one of --{' and --'.join(sources)}")
        self.source = sources[0] if sources else None

        self.json_file = reports.json_file if reports else None
        self.plot = reports.plot if reports else None
        self._require_each_option_counts(compares and bool(self.source))
        can_draw = importlib.util.find_spec("matplotlib") is not None
        if self.plot and not can_draw:
            raise ValueError("--plot needs the library matplotlib, which is not installed")
        if self.plot and self.plot.suffix.lower() not in PLOT_SUFFIXES:
            raise ValueError(f"name the plot *{', *'.join(PLOT_SUFFIXES)}")
        if reports and compares and self.source and options.output and can_draw:
            self.plot = self.plot or _plot_beside(options.output)

    @contextmanager
    def showing_progress(self) -> Iterator["Request"]:
        """Show the progress of the block's work on the terminal."""
        with shown_by(Terminal()):
            yield self

    def _require_each_option_counts(self, compares: bool) -> None:
        """Raise ValueError for an option that would reach nothing."""
        options = self.options
        source = self.source
        has_model = source in ("text", "images", "objective")
        # Some options, whether they count here, and what they go with.
        rules = [
            (IMAGE_OPTIONS, source in ("text", "images"), "--text or --images"),
            (TEXT_OPTIONS[len(IMAGE_OPTIONS) :], source == "text", "--text"),
            (("device", "max_batches"), has_model, "--text, --images or --objective"),
            (("score", "held_out_command"), source == "command", "--command"),
            (("higher_is_better",), source or self.has_logged_score, "a score, or --by"),
            (("accept_unclear", "json_file", "plot"), compares, "a comparison on data"),
            (("no_hash",), options.output, "-o"),
            (("force",), options.output or self.json_file or self.plot, "a file to write"),
        ]
        given = vars(options) | self._settings | {"json_file": self.json_file, "plot": self.plot}
        for names, counts, partner in rules:
            for name in names:
                is_off = given.get(name) is False and getattr(Shared, name) is False
                if given.get(name) is not None and not (is_off or counts):
                    flag = FLAGS.get(name, name.replace("_", "-"))
                    raise ValueError(f"--{flag} goes with {partner}")

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        values = {name: getattr(self.options, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def require_objective(self) -> None:
        """Raise ValueError if there is nothing to measure on."""
        if not self.source:
            raise ValueError(
                "say what to measure on: --text FILE, --images FOLDER, --objective MODULE:NAME "
                "or --command 'CMD {}'"
            )

    @property
    def _settings(self) -> dict[str, Any]:
        given = read_assignments(self.options.assignments or [])
        return {key.rpartition(".")[2]: value for key, value in given.items()}

    @property
    def method_settings(self) -> dict[str, Any]:
        """What --set holds besides the settings of the whole run."""
        return {key: value for key, value in self._settings.items() if key not in RUN_SETTINGS}

    def require_no_method_settings(self, their_place: str) -> None:
        """Raise ValueError if --set holds any of those."""
        if self.method_settings:
            raise ValueError(
                f"--set takes {', '.join(RUN_SETTINGS)}; a method's settings belong {their_place}"
            )

    def _run_settings(self) -> dict[str, Any]:
        settings = {key: value for key, value in self._settings.items() if key in RUN_SETTINGS}
        for key, value in settings.items():
            if type(value) is not RUN_SETTINGS[key] or (isinstance(value, int) and value < 0):
                raise ValueError(f"{key} can't be {value!r}")
        return settings

    def keywords(self, series: Series) -> dict[str, Any]:
        """Check the outputs, load the objective, and give all as the keywords of the call."""
        options = self.options
        settings = self._run_settings()
        self._check_outputs(series, [path for path in (options.text, options.images) if path])
        keywords = self._objective(series, settings.get("seed", 0)) | settings
        self._check_outputs(series, keywords.get("sources", []))
        if options.higher_is_better is not None:
            is_own_score = options.command or (options.objective and keywords.get("score"))
            is_for_the_log = self.has_logged_score and not keywords.get("score")
            if not (is_own_score or is_for_the_log):
                raise ValueError("--higher-is-better and --lower-is-better are for your own score")
        if options.lora_rank is not None:
            keywords["lora_rank"] = parse_value(options.lora_rank)
        as_given = (
            "output",
            "force",
            "accept_unclear",
            "higher_is_better",
            "score",
            "held_out_command",
        )
        return keywords | self._given(as_given) | {"hashes": not options.no_hash}

    def _objective(self, series: Series, seed: int) -> dict[str, Any]:
        options = self.options
        if options.command:
            commands = options.command, options.held_out_command or ""
            return {"command": options.command, "sources": _files_named_in(commands)}
        if options.objective:  # the user's model stays where it is, unless they name a device
            device = find_device(options.device)
            outputs = filter(None, (options.output, self.json_file, self.plot))
            may_replace = any(path.exists() for path in outputs)
            keywords = _load_objective(options.objective, may_replace)
            return keywords | ({"device": device} if device else {})
        if not self.source:
            return {}
        device = find_device(options.device or "auto")
        if device and device.type != "cpu":
            say(f"device: {device}")
        given = self._given(TEXT_OPTIONS) | {"seed": seed, "device": device}
        if options.text:
            return text_objective(series, options.text, **given)
        assert options.images is not None
        return image_objective(series, options.images, **given)

    def _check_outputs(self, series: Series, sources: list[Path]) -> None:
        """Do it before the work, so that none of that is lost."""
        output = self.options.output
        if output:
            check_output(output, series, sources, self.options.force)
        others = [output, manifest_path(output)] if output else []
        for path in filter(None, (self.json_file, self.plot)):
            require_apart(path, others, "the output")
            guard(path, [*series.paths, *sources], self.options.force)
            others.append(path)

    def finish(self, result: Result) -> None:
        """Print what was found, and write the numbers and the plot."""
        comparison = result.comparison
        output = self.options.output
        if comparison:
            printing.show_table(comparison)
        printing.show_result(result, output, self.replaces_earlier)
        earlier_plot = _plot_beside(output) if output else None
        if earlier_plot and earlier_plot.is_file() and carries_mark(earlier_plot):
            earlier_plot.unlink()  # it shows the model that was there before
        if comparison is None:
            return
        if self.json_file:
            numbers = comparison.as_json(relative_to=self.json_file.resolve().parent)
            with atomically(self.json_file) as scratch:
                scratch.write_text(json.dumps(numbers, indent=1) + "\n", "utf-8")
        if self.plot:
            from ..report.comparison_figure import draw_comparison

            with atomically(self.plot) as scratch:
                draw_comparison(comparison.as_json(), scratch, self.plot.suffix)
            print(f"drew {self.plot}")
        print(f"\n{comparison.summary}")


def _plot_beside(output: Path) -> Path:
    return Path(str(manifest_path(output)).removesuffix(MANIFEST_SUFFIX) + ".compare.png")


def numbers(text: str | None) -> list[float] | None:
    """The numbers in a list with commas."""
    try:
        return None if text is None else [float(word) for word in text.split(",")]
    except ValueError:
        raise ValueError(f"{text!r} must be numbers with commas between") from None


def _files_named_in(commands: tuple[str, ...]) -> list[Path]:
    files = []
    for command in filter(None, commands):
        for word in Command(command).words():
            files += [Path(part) for part in word.split("=") if os.path.isfile(part)]  # noqa: PTH113
    return files


def _load_objective(reference: str, may_replace: bool) -> dict[str, Any]:
    """Read the keywords from a dict or an object, or from what a function returns.

    If an output `may_replace` a file, those that the objective reads are noted, so as to be spared.
    """
    modules = set(sys.modules)
    with _files_opened() if may_replace else nullcontext([]) as opened:
        found = load_object(reference)
        if callable(found) and not (hasattr(found, "loss") or hasattr(found, "score")):
            found = found()
    parts = {}
    for name in KEYWORDS:
        part = found.get(name) if isinstance(found, Mapping) else getattr(found, name, None)
        if part is not None:
            parts[name] = part
    needed = ["model", "batches"] if "score" in parts else ["model", "batches", "loss"]
    missing = [name for name in needed if name not in parts]
    if missing and "command" not in parts:
        raise ValueError(f"the objective {reference} gives no {' and no '.join(missing)}")

    imported = [getattr(sys.modules[name], "__dict__", {}) for name in set(sys.modules) - modules]
    sources = list(parts.get("sources", ()))
    for name in [*filter(None, (module.get("__file__") for module in imported)), *opened]:
        is_installed = name.startswith((sys.prefix, sys.base_prefix)) or name.endswith(".pyc")
        if not is_installed and Path(name).is_file():
            sources.append(Path(name))
    return parts | {"sources": sources}


@contextmanager
def _files_opened() -> Iterator[list[str]]:
    """List the files that the block opens. An audit hook can't be removed, so it falls silent."""
    names: list[str] = []
    is_listening = True

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if is_listening and event == "open" and isinstance(arguments[0], str | Path):
            names.append(str(arguments[0]))

    sys.addaudithook(listen)
    try:
        yield names
    finally:
        is_listening = False
