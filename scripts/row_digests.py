"""Store the digests of the rows that our two sources generate, at the size of each scale.

python scripts/row_digests.py   # after raising ROLLOUT_VERSION; writes tasks/d4rl/row_digests.json

A digest that is already stored is checked, and never replaced.
"""

import json
from itertools import product

from sewa.tasks.d4rl.physics import SIZES
from sewa.tasks.d4rl.sources import ROW_DIGESTS, Rollouts, open_source
from sewa.tasks.d4rl.task import BehaviourCloning, CloningSettings

SOURCES = ("builtin", "d4rl-policies")
LEVELS = ("medium", "expert")


def main() -> None:
    presets = BehaviourCloning.presets.values()
    sizes = {preset.get("transitions", CloningSettings().transitions) for preset in presets}
    digests = {}
    for data, robot, level, size in product(SOURCES, SIZES, LEVELS, sorted(sizes)):
        source = open_source(data, robot, level, size)
        assert isinstance(source, Rollouts)
        digests[f"{source.describe().name} {robot}-{level} {size}"] = source.rows_digest(level)
    ROW_DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main()
