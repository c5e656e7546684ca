"""Record the built-in code's digests in bench/engine/pins.json, after an edit.

python scripts/pin_versions.py                 # the edit changes no number
python scripts/pin_versions.py methods.sewa    # it does: raise this part's version
python scripts/pin_versions.py --check

It pins nothing if a stored result has moved while its parts keep their versions.
"""

import json
import sys
from pathlib import Path

import stored_results

from sewa.bench.engine.code_versions import ENGINE, PINS, engine_files, parts_of, source_digest
from sewa.bench.spec.lookup import find_task
from sewa.methods.core.registry import METHODS, find_method
from sewa.tasks.catalog import TASKS


def built_in_parts() -> dict[str, list[Path]]:
    """The source files of the engine, and of each built-in method and task."""
    parts = {ENGINE: engine_files()}
    for method in map(find_method, METHODS):
        parts |= parts_of(method)
    for task in map(find_task, TASKS):
        parts |= parts_of(task)
    return parts


def main(arguments: list[str]) -> None:
    """Pin today's source and raise the versions of the named parts, or with --check compare."""
    parts = built_in_parts()
    unknown = set(arguments) - {*parts, "--check"}
    if unknown:
        sys.exit(f"unknown part {unknown.pop()}; choose from {', '.join(parts)}")
    old = json.loads(PINS.read_text())
    new = {}
    for part, files in sorted(parts.items()):
        version = old[part]["version"] if part in old else 1
        if part in arguments:
            version += 1
        new[part] = {"version": version, "digest": source_digest(files)}

    if "--check" in arguments:
        edited = [part for part in new if new[part] != old.get(part)]
        if edited:
            sys.exit(f"edited since they were pinned: {', '.join(edited)}\n\n{__doc__}")
        return
    try:
        stored_results.write(stored_results.updated(stored_results.read(), new))
    except ValueError as error:
        sys.exit(str(error))
    PINS.write_text(json.dumps(new, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
