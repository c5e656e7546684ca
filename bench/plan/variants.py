"""Turns layers of KEY=VALUE into the checked settings of a task, a protocol and a method."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...methods.core.kinds import Method, SubsetSelector
from ...methods.core.registry import METHODS, find_method
from ...tasks.base import Settings
from ...tasks.catalog import TASKS
from ..experiments.tuned import TUNED
from ..spec.job import COMMON_SETTINGS, POOL_SETTINGS, RARE_SETTINGS, Protocol
from ..spec.lookup import find_task
from ..spec.values import validated


@dataclass(frozen=True)
class Variant:
    """One method on one task, with everything settled."""

    task: Settings
    protocol: Protocol
    method: Method
    point: dict[str, Any]  # the grid's values, as far as they affect this method

    @property
    def params(self) -> dict[str, Any]:
        names = COMMON_SETTINGS + (POOL_SETTINGS if self.protocol.needs_pool(self.method) else ())
        protocol = {name: getattr(self.protocol, name) for name in names}
        protocol |= self.protocol.model_dump(include=set(RARE_SETTINGS), exclude_defaults=True)
        own = dataclasses.asdict(self.method).items()
        return protocol | {f"method.{name}" if name in protocol else name: v for name, v in own}


def short_name(method: str) -> str:
    """`file.py:MyMethod` takes its settings as `MyMethod.key`."""
    return method.rpartition(":")[2]


def method_fields(method: str) -> list[str]:
    return [field.name for field in dataclasses.fields(find_method(method))]


def check_keys(keys: Iterable[str], tasks: Iterable[str], methods: Iterable[str]) -> None:
    known = set(Protocol.model_fields)
    for task in tasks:
        known |= set(find_task(task).settings_class.model_fields)
    for method in [*METHODS, *methods]:
        fields = method_fields(method)
        known |= {*fields, *(f"{short_name(method)}.{field}" for field in fields)}
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, sorted(known), n=3)
            hint = f"; did you mean {' or '.join(close)}?" if close else "; see `sewa list`"
            raise ValueError(f"unknown setting {key!r}{hint}")
        if any(key in TASKS[task].settings for task in tasks if task in TASKS):
            raise ValueError(f"{key} is part of the task's name, and can't be set")


def resolve(
    task: str,
    method: str,
    scale: str,
    layers: Iterable[Mapping[str, Any]],
    point: Mapping[str, Any],
) -> Variant:
    """Later layers win. A bare key is the protocol's, else the task's, else any method's."""
    task_class, method_class = find_task(task), find_method(method)
    fields = method_fields(method)

    def owner(key: str) -> tuple[str, str]:
        prefix, _, name = key.rpartition(".")
        if key in Protocol.model_fields:
            return "protocol", key
        if key in task_class.settings_class.model_fields:
            return "task", key
        return ("method" if prefix in ("", short_name(method)) and name in fields else ""), name

    values: dict[str, dict[str, Any]] = {"protocol": {}, "task": {}, "method": {}, "": {}}
    identity = TASKS[task].settings if task in TASKS else {}
    for layer in [task_class.presets.get(scale, {}), TUNED.get(task, {}), *layers, point, identity]:
        for key, value in layer.items():
            kind, name = owner(key)
            values[kind][name] = value
    checked = {
        "task": validated(task_class.settings_class, values["task"], task),
        "protocol": validated(Protocol, values["protocol"], task),
        "method": validated(method_class, values["method"], method),
    }
    own_point = {}
    for key in point:
        kind, name = owner(key)
        unused = key in POOL_SETTINGS and not checked["protocol"].needs_pool(checked["method"])
        if kind and not unused:
            own_point[key] = getattr(checked[kind], name)
    variant = Variant(checked["task"], checked["protocol"], checked["method"], own_point)
    _check_fit(variant, task)
    return variant


def _check_fit(variant: Variant, task: str) -> None:
    protocol, method, steps = variant.protocol, variant.method, variant.task.steps
    if isinstance(method, SubsetSelector) and protocol.k < method.K:
        raise ValueError(
            f"K = {method.K} is more than the k = {protocol.k} checkpoints in the pool"
        )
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
