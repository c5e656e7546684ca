"""Notes the commit in the package, so that an install can name it. See pyproject.toml too."""

import runpy

from setuptools import setup

source = runpy.run_path("bench/spec/commit.py")
source["STAMP"].write_text(source["commit"](), "ascii")
setup()
