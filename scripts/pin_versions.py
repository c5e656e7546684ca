"""Record the built-in code's digests in bench/engine/pins.json, after an edit.

python scripts/pin_versions.py                 # the edit changes no number
python scripts/pin_versions.py methods.sewa    # it does: raise this part's version
python scripts/pin_versions.py --check

It pins nothing if a stored result has moved while its parts keep their versions.
"""

import json
import sys

import stored_results

from sewa.bench.engine.code_versions import ENGINE, PINS, engine_files, parts_of, source_digest
from sewa.methods.core.registry import METHODS
from sewa.tasks.catalog import TASKS


def main(arguments: list[str]) -> None:
    parts = {ENGINE: engine_files()}
    for plugin in [*METHODS.values(), *(entry.load() for entry in TASKS.values())]:
        parts |= parts_of(plugin)
    if unknown := set(arguments) - {*parts, "--check"}:
        sys.exit(f"unknown part {unknown.pop()}; choose from {', '.join(parts)}")
    old = json.loads(PINS.read_text())
    new = {
        part: {
            "version": old.get(part, {"version": 1})["version"] + (part in arguments),
            "digest": source_digest(files),
        }
        for part, files in sorted(parts.items())
    }
    if "--check" not in arguments:
        try:
            stored_results.write(stored_results.updated(stored_results.read(), new))
        except ValueError as error:
            sys.exit(str(error))
        PINS.write_text(json.dumps(new, indent=2) + "\n")
    elif edited := [part for part in new if new[part] != old.get(part)]:
        sys.exit(f"edited since they were pinned: {', '.join(edited)}\n\n{__doc__}")


if __name__ == "__main__":
    main(sys.argv[1:])
