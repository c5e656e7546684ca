"""The built-in methods, by the names that the command line and `average` take."""

from .kinds import Method
from .plugins import installed, load_class

# Each is module:Class, within `sewa.methods`.
METHODS = {
    "sgd": "sgd:SGD",
    "sgd-own-bn": "sgd:SGDOwnStatistics",
    "sgd-extended": "sgd:SGDExtended",
    "swa": "swa:SWA",
    "swa-all": "running_mean:RunningMean",
    "ema": "ema:EMA",
    "power-ema": "power_ema:PowerEMA",
    "bema": "bema:BEMA",
    "wsm": "wsm:WSM",
    "extra-merge": "extra_merge:ExtraMerge",
    "lawa": "lawa:LAWA",
    "latest": "latest:Latest",
    "earlier": "earlier:Earlier",
    "blend": "blend:Blend",
    "random": "random_subset:RandomSubset",
    "all": "uniform:Uniform",
    "topk": "topk:TopK",
    "best": "topk:Best",
    "greedy": "topk:GreedySoup",
    "twa": "twa:TWA",
    "twa-layer": "twa:LayerwiseTWA",
    "lookahead": "lookahead:LookaheadRule",
    "lookahead-matched": "slrla:MatchedLookaheadRule",
    "slrla": "slrla:SLRLARule",
    "slrla-code": "slrla:CycleSLRLARule",
    "sewa": "sewa:SeWA",
    "sewa-code": "sewa_code:SeWACode",
    "ema-tuned": "ema_tuned:TunedEMA",
    "newton": "newton:Newton",
    "search": "search:Search",
    "search-random": "search:BestRandomSubset",
    "search-single": "search:BestSingle",
    "swad": "swad:SWAD",
    "decay": "decay:Decay",
    "decay-ema": "decay:AveragedDecay",
    "cosine": "decay:Cosine",
    "schedule-free": "schedule_free:ScheduleFree",
    "settle": "settle:Settle",
    "sgd-own-lr": "optimizers:RetunedSGD",
    "polyak": "optimizers:Polyak",
    "adam": "optimizers:Adam",
    "adabound": "optimizers:AdaBound",
    "radam": "optimizers:RAdam",
    "adamw": "optimizers:AdamW",
    "adabelief": "optimizers:AdaBelief",
    "lookahead-adam": "optimizers:LookaheadAdam",
}


def method_names() -> list[str]:
    """The built-in methods, and those that installed packages offer."""
    return [*METHODS, *installed("sewa.methods")]


def find_method(name: str) -> type[Method]:
    """A built-in method, one from an entry point, or `file.py:Class`."""
    if name in METHODS:
        return load_class(f"sewa.methods.{METHODS[name]}", Method)
    reference = installed("sewa.methods").get(name, name)
    if ":" not in reference:
        if name.endswith(".py"):
            raise ValueError(f"name the class in that file too, as in {name}:MyMethod")
        raise ValueError(f"unknown method {name!r}; choose from {', '.join(method_names())}")
    return load_class(reference, Method)
