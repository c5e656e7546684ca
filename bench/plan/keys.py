"""The keys that name training runs and results, in the cache and in records.

Each is a digest of all that its subject depends on, and they build on each other:

    training + seed             -> plain run
    plain run + rule            -> run
    run + evaluation + step     -> result
    training + evaluation       -> setup, which a table's seeds have in common

Stored results are found by these keys. So whatever is added to one must leave it as it is in
the cases that existed before.
"""

from typing import Any

from ...methods.core.kinds import Method
from ...tasks.base import Task
from ...tasks.repairs import Repair
from ...tasks.storage import digest
from ..spec.job import schedule_of
from ..spec.settings import TRAINING_SWITCHES, Protocol


def training_key(
    task: Task,
    protocol: Protocol,
    fingerprint: str,
    device: str,
    precision: str,
    task_code: dict[str, str],
) -> str:
    """Names all that the plain run depends on, but for its seed."""
    settings = task.settings.keyed()
    recipe = {
        name: value for name, value in settings.items() if name not in task.evaluation_settings
    }
    engine_version, *task_versions = task_code.values()
    versions = engine_version, "+".join(task_versions)
    key = digest(type(task).__name__, recipe, fingerprint, protocol.threads, versions)
    if protocol.ranks > 1:
        key = digest(key, protocol.ranks)
    if (device, precision) != ("cpu", "float32"):
        key = digest(key, device, precision)
    if (device, precision) == ("cuda", "float32"):
        key = digest(key, Repair.NO_TF32)
    switches = [name for name in TRAINING_SWITCHES if getattr(protocol, name)]
    if switches:
        key = digest(key, switches)
    return key


def plain_run_key(training: str, seed: int) -> str:
    """Names one seed's run without any rule."""
    return digest(training, seed)


def run_key(plain_run: str, method: Method, method_version: str) -> str:
    """Names the run that a method is evaluated on: the plain one, or its rule's fork."""
    rule = method.training_rule()
    if not rule:
        return plain_run
    return digest(plain_run, type(method).__name__, rule.training_settings(), method_version)


def evaluation_key(task: Task, method: Method, method_version: str, params: dict[str, Any]) -> str:
    """Names how a run is turned into numbers, whatever the run and the step."""
    return digest(task.settings.keyed(), type(method).__name__, method_version, params)


def result_key(run: str, evaluation: str, step: int) -> str:
    """Names one result. It is a record's `key`, and the name of its outcome in the cache."""
    return digest(run, evaluation, step)


def setup_key(training: str, evaluation: str, report_steps: range) -> str:
    """Names all but the seed. Only records that agree in it go into one mean."""
    return digest(training, evaluation, report_steps.start, len(report_steps))


def recipe_key(task: Task, protocol: Protocol) -> str:
    """Names the task's settings. It is a record's `recipe`."""
    return digest(task.settings.keyed(), protocol.threads, protocol.ranks)


def job_key(task: Task, method: Method, plain_run: str, run: str) -> str:
    """Names the process that computes a result: one for a plain run and all its forks."""
    rule = method.training_rule()
    if rule and rule.fork_step(schedule_of(task)) == 0:  # no steps in common, so it runs apart
        return digest(run, task.settings.keyed())
    return digest(plain_run, task.settings.keyed())
