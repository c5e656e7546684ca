"""Module paths of earlier releases. Importing this makes them lead to today's modules."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A module that was split leads to several, with spaces between.
MOVED = {
    "bench.average_command": "bench.cli.averaging",
    "bench.backends": "bench.run.backends",
    "bench.backends.local": "bench.run.backends.local",
    "bench.backends.slurm": "bench.run.backends.slurm",
    "bench.backends.torchrun": "bench.run.backends.torchrun",
    "bench.bounds": "bench.records.bounds",
    "bench.cache": "bench.run.cache",
    "bench.claims": "bench.spec.claims",
    "bench.code_versions": "bench.engine.code_versions",
    "bench.commands": "bench.cli.studies bench.report.publishing",
    "bench.conformance": "bench.engine.conformance",
    "bench.engine.job": "bench.spec.job bench.spec.settings",
    "bench.experiment": "bench.spec.experiment",
    "bench.footprint": "bench.plan.footprint",
    "bench.lookup": "bench.spec.lookup",
    "bench.metrics": "bench.spec.metrics",
    "bench.options": "bench.plan.options",
    "bench.overviews": "bench.cli.overviews",
    "bench.planning": "bench.plan.cells",
    "bench.progress": "bench.run.progress",
    "bench.report.loading": "bench.records.loading",
    "bench.runner": "bench.run.runner",
    "bench.settings": "bench.plan.variants",
    "bench.statistics": "bench.spec.intervals",
    "bench.tracking": "bench.report.tracking",
    "bench.tuned": "bench.experiments.tuned",
    "bench.values": "bench.spec.values",
    "bench.verdicts": "bench.records.verdicts",
    "bench.views": "bench.records.views",
    "methods.averaging": "methods.checkpoints.averaging",
    "methods.base": "methods.core.kinds",
    "methods.batchnorm": "methods.core.batchnorm",
    "methods.checkpoints.formats": "methods.checkpoints.folders methods.checkpoints.parts "
    "methods.checkpoints.checkpoint methods.checkpoints.writing",
    "methods.directions": "methods.core.directions",
    "methods.layout": "methods.core.layout",
    "methods.objective": "methods.core.objective",
    "methods.plugins": "methods.core.plugins",
    "methods.pool": "methods.core.pool",
    "methods.quadratic": "methods.core.quadratic",
    "methods.recorder": "methods.checkpoints.recorder",
    "methods.registry": "methods.core.registry",
}


class MovedModules:
    """A finder and loader, in the sense of `sys.meta_path`."""

    def find_spec(self, name: str, *place: Any) -> ModuleSpec | None:
        if name.startswith("sewa.") and name.removeprefix("sewa.") in MOVED:
            return importlib.util.spec_from_loader(name, self)  # pyright: ignore[reportArgumentType]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = MOVED[module.__name__.removeprefix("sewa.")].split()
        targets = [importlib.import_module(f"sewa.{name}") for name in names]
        if len(targets) == 1:
            sys.modules[module.__name__] = targets[0]
            return
        for target in targets:
            vars(module).update({k: v for k, v in vars(target).items() if not k.startswith("__")})


# First, or a moved package's modules would be found in its new folder and loaded twice.
sys.meta_path.insert(0, MovedModules())  # pyright: ignore[reportArgumentType]
