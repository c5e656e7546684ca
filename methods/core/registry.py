"""The built-in methods, by the names that the command line and `average` take."""

from .. import optimizers
from ..bema import BEMA
from ..blend import Blend
from ..decay import AveragedDecay, Cosine, Decay
from ..earlier import Earlier
from ..ema import EMA
from ..ema_tuned import TunedEMA
from ..extra_merge import ExtraMerge
from ..latest import Latest
from ..lawa import LAWA
from ..lookahead import LookaheadRule
from ..newton import Newton
from ..power_ema import PowerEMA
from ..random_subset import RandomSubset
from ..running_mean import RunningMean
from ..schedule_free import ScheduleFree
from ..search import BestRandomSubset, BestSingle, Search
from ..settle import Settle
from ..sewa import SeWA
from ..sewa_code import SeWACode
from ..sgd import SGD, SGDExtended, SGDOwnStatistics
from ..slrla import CycleSLRLARule, MatchedLookaheadRule, SLRLARule
from ..swa import SWA
from ..swad import SWAD
from ..topk import Best, GreedySoup, TopK
from ..twa import TWA, LayerwiseTWA
from ..uniform import Uniform
from ..wsm import WSM
from .kinds import Method
from .plugins import installed, load_object

METHODS: dict[str, type[Method]] = {
    "sgd": SGD,
    "sgd-own-bn": SGDOwnStatistics,
    "sgd-extended": SGDExtended,
    "swa": SWA,
    "swa-all": RunningMean,
    "ema": EMA,
    "power-ema": PowerEMA,
    "bema": BEMA,
    "wsm": WSM,
    "extra-merge": ExtraMerge,
    "lawa": LAWA,
    "latest": Latest,
    "earlier": Earlier,
    "blend": Blend,
    "random": RandomSubset,
    "all": Uniform,
    "topk": TopK,
    "best": Best,
    "greedy": GreedySoup,
    "twa": TWA,
    "twa-layer": LayerwiseTWA,
    "lookahead": LookaheadRule,
    "lookahead-matched": MatchedLookaheadRule,
    "slrla": SLRLARule,
    "slrla-code": CycleSLRLARule,
    "sewa": SeWA,
    "sewa-code": SeWACode,
    "ema-tuned": TunedEMA,
    "newton": Newton,
    "search": Search,
    "search-random": BestRandomSubset,
    "search-single": BestSingle,
    "swad": SWAD,
    "decay": Decay,
    "decay-ema": AveragedDecay,
    "cosine": Cosine,
    "schedule-free": ScheduleFree,
    "settle": Settle,
    "sgd-own-lr": optimizers.RetunedSGD,
    "polyak": optimizers.Polyak,
    "adam": optimizers.Adam,
    "adabound": optimizers.AdaBound,
    "radam": optimizers.RAdam,
    "adamw": optimizers.AdamW,
    "adabelief": optimizers.AdaBelief,
    "lookahead-adam": optimizers.LookaheadAdam,
}


def method_names() -> list[str]:
    """The built-in methods, and those that installed packages offer."""
    return [*METHODS, *installed("sewa.methods")]


def find_method(name: str) -> type[Method]:
    """A built-in method, one from an entry point, or `file.py:Class`."""
    if name in METHODS:
        return METHODS[name]
    reference = installed("sewa.methods").get(name, name)
    if ":" not in reference:
        if name.endswith(".py"):
            raise ValueError(f"name the class in that file too, as in {name}:MyMethod")
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(method_names())}")
    found = load_object(reference)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise ValueError(f"{reference} is not a subclass of Selector, Averager or Rule")
    return found
