"""Make the folder of policies behind `--data d4rl-policies` from its public sources.

python scripts/d4rl_policies.py FOLDER

A run downloads them by itself. For a machine without a network, make the folder elsewhere and pass
it as `--data FOLDER`, or put it at SEWA_DATA_DIR/d4rl/policies.
"""

import sys
from pathlib import Path

from sewa.tasks.d4rl.published_policies import make_folder

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    make_folder(Path(sys.argv[1]))
