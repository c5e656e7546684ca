"""Turns layers of KEY=VALUE into the checked settings of a task, a protocol and a method."""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...methods.core.assignments import split_method
from ...methods.core.kinds import Method
from ...methods.core.registry import METHODS, find_method
from ...tasks.base import Settings, omittable_settings
from ...tasks.catalog import TASKS
from ..experiments.tuned import tuned_settings
from ..spec.lookup import find_task
from ..spec.settings import COMMON_SETTINGS, POOL_SETTINGS, SCALES, Protocol
from ..spec.values import validated


@dataclass(frozen=True)
class Variant:
    """One method on one task, with everything settled."""

    task: Settings
    protocol: Protocol
    method: Method
    point: dict[str, Any]  # the grid's values, as far as they affect this method
    applied: frozenset[str]  # the keys that nothing later overruled
    overruled: frozenset[str]  # those that the grid did

    @property
    def params(self) -> dict[str, Any]:
        """A record's `params`: the run's settings that affect this method, then the method's."""
        names: list[str] = list(COMMON_SETTINGS)
        omittable = omittable_settings(self.protocol)
        if self.protocol.needs_pool(self.method):
            names += POOL_SETTINGS
        else:
            omittable -= set(POOL_SETTINGS)
        run = {name: getattr(self.protocol, name) for name in names if name not in omittable}
        run |= self.protocol.model_dump(include=omittable, exclude_defaults=True)

        params = dict(run)
        for name, value in dataclasses.asdict(self.method).items():
            params[f"method.{name}" if name in run else name] = value
        return params


class Slot(NamedTuple):
    """The field that a key sets."""

    owner: str  # "protocol", "task" or "method"
    name: str


def short_name(method: str) -> str:
    """The prefix of a method's settings: `file.py:MyMethod` takes them as `MyMethod.key`."""
    return split_method(method)[0].rpartition(":")[2]


def method_class(method: str) -> type[Method]:
    """The class behind a method's name, which may carry settings, as in `lawa:K=5`."""
    return find_method(split_method(method)[0])


def method_fields(method: str) -> list[str]:
    """The names of a method's settings."""
    return [field.name for field in dataclasses.fields(method_class(method))]


def check_keys(keys: Iterable[str], tasks: Iterable[str], methods: Iterable[str]) -> None:
    """Raise for a key that is no setting of the run, of these tasks or of any method."""
    tasks = list(tasks)
    known = _known_keys(tasks, methods)
    for key in keys:
        if key not in known:
            raise ValueError(f"unknown setting {key!r}{_hint(key, known)}")
        if any(key in TASKS[task].settings for task in tasks if task in TASKS):
            raise ValueError(f"{key} is part of the task's name, and can't be set")


def check_presets(task: str, methods: Iterable[str]) -> None:
    """Raise for a slip in a task's presets. They may name a method that isn't in this run."""
    task_class = find_task(task)
    known = _known_keys([task], methods)
    unknown = task_class.presets.keys() - set(SCALES)
    if unknown:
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
    layers: Sequence[Mapping[str, Any]],
    point: Mapping[str, Any],
) -> Variant:
    """Settle and check all settings of one method on one task.

    Later sources win: the task's presets, `layers` in order, the grid's `point`, and then what
    the names of the task and the method fix.
    """
    task_class = find_task(task)
    fields = method_fields(method)
    presets = _presets(task, scale, [*layers, point])
    in_task_name = TASKS[task].settings if task in TASKS else {}
    in_method_name = _settings_in_name(method)

    slots: dict[str, Slot] = {}
    values: dict[str, dict[str, Any]] = {"protocol": {}, "task": {}, "method": {}}
    for layer in [*presets, *layers, point, in_task_name, in_method_name]:
        for key, value in layer.items():
            slot = _slot(key, task_class.settings_class, method, fields)
            if slot:
                slots[key] = slot
                values[slot.owner][slot.name] = value
    checked = {
        "task": validated(task_class.settings_class, values["task"], task),
        "protocol": validated(Protocol, values["protocol"], task),
        "method": validated(method_class(method), values["method"], method),
    }

    # An axis doesn't affect a method whose name fixes it, or a pool that the method never uses.
    fixed = {slots.get(key) for key in in_method_name}
    if not checked["protocol"].needs_pool(checked["method"]):
        fixed |= {Slot("protocol", name) for name in POOL_SETTINGS}
    axes = {key: slots[key] for key in point if key in slots and slots[key] not in fixed}
    overruled = {key for key, slot in slots.items() if key not in point and slot in axes.values()}
    variant = Variant(
        task=checked["task"],
        protocol=checked["protocol"],
        method=checked["method"],
        point={key: getattr(checked[slot.owner], slot.name) for key, slot in axes.items()},
        applied=frozenset(slots.keys() - overruled),
        overruled=frozenset(overruled),
    )
    _check_fit(variant, task)
    return variant


def default_entry(
    task: str, method: str, scale: str, overrides: Mapping[str, Any], grid: Mapping[str, Any]
) -> str:
    """A name such as `sewa:t=1.0`, which holds the method's swept settings at their defaults."""
    variant = resolve(task, method, scale, [overrides], {})
    fields = method_fields(method)
    entry = method
    for axis in grid:
        slot = _slot(axis, type(variant.task), method, fields)
        if slot and slot.name not in split_method(method)[1]:
            if slot.owner == "method":
                entry += f":{slot.name}={_as_typed(getattr(variant.method, slot.name))}"
            elif slot.name in POOL_SETTINGS and variant.method.needs_pool:
                entry += f":{slot.name}={getattr(variant.protocol, slot.name)}"
    return entry


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _slot(key: str, task_settings: type[Settings], method: str, fields: list[str]) -> Slot | None:
    """A bare key is the protocol's, else the task's, else any method's. None is someone else's."""
    if key in Protocol.model_fields:
        return Slot("protocol", key)
    if key in task_settings.model_fields:
        return Slot("task", key)
    prefix, _, name = key.rpartition(".")
    if name in fields and prefix in ("", short_name(method)):
        return Slot("method", name)
    return None


def _presets(task: str, scale: str, asked: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The scale's preset, our tuned values, and the recipe that `asked` names."""
    presets = find_task(task).presets
    if scale == "medium" and scale not in presets:
        raise ValueError(f"{task} has no medium scale")
    return [presets.get(scale, {}), tuned_settings(task, scale), _recipe(task, scale, asked)]


def _recipe(task: str, scale: str, layers: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    recipes = {"ours": {}} | find_task(task).recipes
    name = "ours"
    for layer in layers:
        name = layer.get("recipe", name)
    names = [key for key in recipes if "/" not in key]
    if name not in names:
        raise ValueError(f"{task} has no recipe {name!r}; it has {' and '.join(names)}")
    return recipes[name] | recipes.get(f"{name}/{scale}", {})


def _settings_in_name(method: str) -> dict[str, Any]:
    """The settings in `lawa:K=5`, under keys that --set would take. None may change training."""
    fields = method_fields(method)
    allowed = list(fields)
    if method_class(method).needs_pool:
        allowed += POOL_SETTINGS
    allowed.append("batchnorm")
    settings = {}
    for key, value in split_method(method)[1].items():
        if key not in allowed:
            raise ValueError(f"{method}: it has no setting {key!r}; it has {', '.join(allowed)}")
        settings[f"{short_name(method)}.{key}" if key in fields else key] = value
    return settings


def _check_fit(variant: Variant, task: str) -> None:
    """Raise if the settings of the task, the protocol and the method don't go together."""
    protocol = variant.protocol
    method = variant.method
    steps = variant.task.steps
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
    earliest = protocol.report_steps(steps)[0]
    if protocol.needs_pool(method):
        earliest = protocol.window(earliest)[0]
    if earliest < 1:
        raise ValueError(
            f"{task}: {protocol.windows} window(s) of k = {protocol.k} checkpoints, at a stride "
            f"of {protocol.stride}, don't fit in steps = {steps}"
        )
