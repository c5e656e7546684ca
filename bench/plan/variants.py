"""Turns layers of KEY=VALUE into the checked settings of a task, a protocol and a method."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...methods.core.assignments import split_method
from ...methods.core.kinds import Method
from ...methods.core.registry import METHODS, find_method
from ...tasks.base import Settings
from ...tasks.catalog import TASKS
from ..experiments.tuned import tuned_settings
from ..spec.lookup import find_task
from ..spec.settings import COMMON_SETTINGS, POOL_SETTINGS, RARE_SETTINGS, SCALES, Protocol
from ..spec.values import validated


@dataclass(frozen=True)
class Variant:
    """One method on one task, with everything settled."""

    task: Settings
    protocol: Protocol
    method: Method
    point: dict[str, Any]  # the grid's values, as far as they affect this method
    applied: frozenset[str] = frozenset()  # the keys that nothing later overruled
    overruled: frozenset[str] = frozenset()  # those that the grid did

    @property
    def params(self) -> dict[str, Any]:
        names = COMMON_SETTINGS + (POOL_SETTINGS if self.protocol.needs_pool(self.method) else ())
        rare: set[str] = {n for n in RARE_SETTINGS if n in names or n not in POOL_SETTINGS}
        protocol = {name: getattr(self.protocol, name) for name in names if name not in rare}
        protocol |= self.protocol.model_dump(include=rare, exclude_defaults=True)
        own = dataclasses.asdict(self.method).items()
        return protocol | {f"method.{name}" if name in protocol else name: v for name, v in own}


def short_name(method: str) -> str:
    """`file.py:MyMethod` takes its settings as `MyMethod.key`."""
    return split_method(method)[0].rpartition(":")[2]


def method_class(method: str) -> type[Method]:
    return find_method(split_method(method)[0])


def method_fields(method: str) -> list[str]:
    return [field.name for field in dataclasses.fields(method_class(method))]


def check_keys(keys: Iterable[str], tasks: Iterable[str], methods: Iterable[str]) -> None:
    tasks = list(tasks)
    known = _known_keys(tasks, methods)
    for key in keys:
        if key not in known:
            raise ValueError(f"unknown setting {key!r}{_hint(key, known)}")
        if any(key in TASKS[task].settings for task in tasks if task in TASKS):
            raise ValueError(f"{key} is part of the task's name, and can't be set")


def check_presets(task: str, methods: Iterable[str]) -> None:
    """A preset may name a method that isn't in this run, unless it looks like a slip."""
    task_class, known = find_task(task), _known_keys([task], methods)
    if unknown := task_class.presets.keys() - set(SCALES):
        raise ValueError(
            f"{task} has a preset for {min(unknown)!r}; scales are {', '.join(SCALES)}"
        )
    owners = {key.rpartition(".")[0] for key in known}
    for name, preset in [*task_class.presets.items(), *task_class.recipes.items()]:
        for key in preset.keys() - known:
            owner = key.rpartition(".")[0]
            if difflib.get_close_matches(owner, owners, cutoff=0.8):
                raise ValueError(
                    f"{task}, {name} preset: unknown setting {key!r}{_hint(key, known)}"
                )


def _known_keys(tasks: Iterable[str], methods: Iterable[str]) -> set[str]:
    known = set(Protocol.model_fields)
    for task in tasks:
        known |= set(find_task(task).settings_class.model_fields)
    for method in [*METHODS, *methods]:
        fields = method_fields(method)
        known |= {*fields, *(f"{short_name(method)}.{field}" for field in fields)}
    return known


def _hint(key: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(key, sorted(known), n=3)
    return f"; did you mean {' or '.join(close)}?" if close else "; see `sewa list`"


def resolve(
    task: str,
    method: str,
    scale: str,
    layers: Iterable[Mapping[str, Any]],
    point: Mapping[str, Any],
) -> Variant:
    """Later layers win. A bare key is the protocol's, else the task's, else any method's."""
    task_class, fields = find_task(task), method_fields(method)

    def slot(key: str) -> tuple[str, str]:
        prefix, _, name = key.rpartition(".")
        if key in Protocol.model_fields:
            return "protocol", key
        if key in task_class.settings_class.model_fields:
            return "task", key
        return ("method" if prefix in ("", short_name(method)) and name in fields else ""), name

    if scale == "medium" and scale not in task_class.presets:
        raise ValueError(f"{task} has no medium scale")
    asked = [*layers, point]
    tuned = tuned_settings(task, scale)
    presets = [task_class.presets.get(scale, {}), tuned, _recipe(task, scale, asked)]
    identity = TASKS[task].settings if task in TASKS else {}
    given = [pair for layer in [*presets, *asked, identity, _own(method)] for pair in layer.items()]
    values: dict[str, dict[str, Any]] = {"protocol": {}, "task": {}, "method": {}, "": {}}
    for key, value in given:
        kind, name = slot(key)
        values[kind][name] = value
    checked = {
        "task": validated(task_class.settings_class, values["task"], task),
        "protocol": validated(Protocol, values["protocol"], task),
        "method": validated(method_class(method), values["method"], method),
    }

    fixed = {slot(key) for key in _own(method)}
    if not checked["protocol"].needs_pool(checked["method"]):
        fixed |= {("protocol", key) for key in POOL_SETTINGS}
    axes = {key: slot(key) for key in point if slot(key)[0] and slot(key) not in fixed}
    own_point = {key: getattr(checked[kind], name) for key, (kind, name) in axes.items()}
    keys = {key for key, _ in given if slot(key)[0]}
    overruled = frozenset(key for key in keys - set(point) if slot(key) in axes.values())
    settled = checked["task"], checked["protocol"], checked["method"]
    variant = Variant(*settled, own_point, frozenset(keys - overruled), overruled)
    _check_fit(variant, task)
    return variant


def _recipe(task: str, scale: str, layers: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    recipes = {"ours": {}} | find_task(task).recipes
    name = ["ours", *(layer["recipe"] for layer in layers if "recipe" in layer)][-1]
    if name not in (names := [one for one in recipes if "/" not in one]):
        raise ValueError(f"{task} has no recipe {name!r}; it has {' and '.join(names)}")
    return recipes[name] | recipes.get(f"{name}/{scale}", {})


def _own(method: str) -> dict[str, Any]:
    """The settings in `lawa:K=5`, under keys that --set would take. None may change training."""
    fields, own = method_fields(method), {}
    allowed = [*fields, *POOL_SETTINGS * method_class(method).needs_pool, "batchnorm"]
    for key, value in split_method(method)[1].items():
        if key not in allowed:
            raise ValueError(f"{method}: it has no setting {key!r}; it has {', '.join(allowed)}")
        own[f"{short_name(method)}.{key}" if key in fields else key] = value
    return own


def _check_fit(variant: Variant, task: str) -> None:
    protocol, method, steps = variant.protocol, variant.method, variant.task.steps
    method.check_pool_size(protocol.k)
    if method.only_at_the_end and protocol.windows > 1:
        raise ValueError(f"{method.label} has a result only at the end, so windows must be 1")
    if variant.task.accumulate > 1 and not find_task(task).spreads:
        raise ValueError(f"{task} can't split its batches, so accumulate must be 1")
    if protocol.ranks > 1:
        if not find_task(task).spreads:
            raise ValueError(f"{task} can't be spread over several ranks; run it without torchrun")
        if variant.task.batch_size % protocol.ranks or protocol.select_batch % protocol.ranks:
            raise ValueError(
                f"batch_size and select_batch must be multiples of {protocol.ranks} ranks"
            )
    first = protocol.report_steps(steps)[0]
    if (protocol.window(first)[0] if protocol.needs_pool(method) else first) < 1:
        raise ValueError(
            f"{task}: {protocol.windows} window(s) of k = {protocol.k} checkpoints, at a stride "
            f"of {protocol.stride}, don't fit in steps = {steps}"
        )
