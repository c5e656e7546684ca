"""Print the lowest versions that pyproject.toml allows, to try them in an environment of their own.

python scripts/lowest_versions.py > lowest.txt && pip install -r lowest.txt
"""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in project["dependencies"]:
        print(re.sub(r">=([^,]+).*", r"==\1", requirement))
