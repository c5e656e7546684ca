"""Ready-made objectives, as keywords for `average`, `compare` and `soup`.

Each imports transformers, peft, timm or duckdb only when it is called.
"""

from .images import image_objective as image_objective
from .spec import ObjectiveSpec as ObjectiveSpec
from .text import text_objective as text_objective
