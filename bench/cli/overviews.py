"""What commands show without computing: the catalog, a task's settings, and the cache."""

import dataclasses
import inspect

from ...methods.core.registry import find_method, method_names
from ...tasks.catalog import TASKS
from ...tasks.storage import cache_folder
from ..experiments import EXPERIMENTS, GROUPS
from ..experiments.tuned import tuned_settings
from ..plan.variants import resolve
from ..report.sheet import Entry, Sheet
from ..run import cache
from ..spec.lookup import find_task, task_names
from ..spec.settings import SCALES, Protocol


def show_catalog() -> None:
    """Print the tasks, the methods and the experiments."""

    def show(title: str, header: list[str], rows: list[list[str]], caption: str = "") -> None:
        entries = [[Entry(text) for text in row] for row in rows]
        Sheet("", title, caption, header, entries, len(header)).show(wrap=True)

    tasks = [[name, TASKS[name].summary if name in TASKS else "plug-in"] for name in task_names()]
    show("Tasks", ["name", "what"], tasks, "`sewa list TASK` shows its settings.")
    methods = []
    for name in method_names():
        method = find_method(name)
        settings = " ".join(f"{f.name}={f.default}" for f in dataclasses.fields(method))
        methods.append([name, (inspect.getdoc(method) or "").partition("\n")[0], settings])
    caption = f"Set one as NAME.KEY=VALUE. Settings of the run: {', '.join(Protocol.model_fields)}."
    show("Methods", ["name", "what", "settings"], methods, caption)
    experiments = [[name, e.title, e.default_scale] for name, e in EXPERIMENTS.items()]
    groups = " ".join(f"{name} runs {', '.join(members)}." for name, members in GROUPS.items())
    show("Experiments", ["name", "what", "default scale"], experiments, groups)


def show_task(name: str) -> None:
    """Print a task's settings at each of its scales."""
    columns = []
    presets = find_task(name).presets
    scales = [scale for scale in SCALES if scale != "medium" or scale in presets]
    for scale in scales:
        variant = resolve(name, "sgd", scale, [], {})
        settings = variant.task.model_dump() | variant.protocol.model_dump()
        columns.append(settings | presets.get(scale, {}) | tuned_settings(name, scale))
    rows = []
    for key in dict.fromkeys(key for column in columns for key in column):
        rows.append([Entry(key), *(Entry(str(column.get(key, ""))) for column in columns)])
    caption = "Experiments change some of these. A blank is the method's own default."
    Sheet("", name, caption, ["setting", *scales], rows).show()


def show_cache() -> None:
    """Print what the cache holds."""
    rows = []
    total = 0
    for kind, what in cache.KINDS.items():
        sizes = [entry.size for entry in cache.entries(kind)]
        total += sum(sizes)
        rows.append([Entry(t) for t in (kind, what, f"{len(sizes):,}", f"{sum(sizes) / 1e6:,.1f}")])
    caption = f"{total / 1e9:.2f} GB of a limit of {cache.limit_bytes() / 1e9:g} (SEWA_CACHE_GB)."
    Sheet("", str(cache_folder()), caption, ["folder", "what", "entries", "MB"], rows, 2).show()
