"""SeWA's theory, measured: the stability bounds of Table 1, and the flatness of Figure 1."""

import math
from typing import Any

from ..spec.claims import Claim, Ratio, beats
from ..spec.experiment import SEWA_PAPER, Experiment, Figure, Result, Table
from .ablations import HOPPERS
from .d4rl import BASELINES, METHODS, SEWA

CONVEX = {"task": "twins-convex"}
NETWORK = {"task": "twins-network"}
STEPS = (250, 1000, 4000)
POOLS = (20, 60, 200)
SIZES = (50, 200, 800)
MIDDLE = {"steps": 1000, "k": 200, "n": 200}
BY_STEPS = {"k": 200, "n": 200}
BOUNDS_ONLY = "the paper compares upper bounds, and a loose one contradicts nothing"
NO_SHARPNESS = "the paper reports no measure of sharpness"
FREE_CONSTANT = "a bound in O() has a free constant"


def under_its_bound(*methods: str) -> tuple[Ratio, ...]:
    """That each method's generalisation gap is below its convex bound, at every length of run."""
    comparisons = []
    for method in methods:
        for steps in STEPS:
            cell = CONVEX | BY_STEPS | {"method": method, "steps": steps}
            comparisons.append(Ratio(cell, cell, "gap", at_most=1, divided_by="bound"))
    return tuple(comparisons)


def growth(method: str, exponent: float) -> Ratio:
    """That a method's divergence on the network grows no faster than T to that power."""
    short = NETWORK | BY_STEPS | {"method": method, "steps": STEPS[0]}
    long = short | {"steps": STEPS[-1]}
    return Ratio(long, short, "divergence", at_most=math.pow(STEPS[-1] / STEPS[0], exponent))


def by_steps(metric: str, task: dict[str, Any]) -> Table:
    """A table of a metric on one task, by method and length of run."""
    return Table(metric, rows=("method",), columns=("steps",), where=task | BY_STEPS)


table1 = Experiment(
    name="table1",
    title="SeWA Table 1: stability bounds, measured on twins",
    tasks=("twins-convex", "twins-network"),
    methods=("sgd", "swa-all", "lawa", "random", "sewa", "lookahead", "slrla"),
    grid={"steps": STEPS, "k": POOLS, "n": SIZES},
    seeds=5,
    scales={
        "paper": {"seeds": 30},
        "smoke": {"seeds": 2, "grid": {"steps": (40, 60), "k": (20,), "n": (50,)}},
    },
    tables=(
        *(by_steps(metric, CONVEX) for metric in ("gap", "divergence", "bound")),
        *(by_steps(metric, NETWORK) for metric in ("gap", "divergence", "c_beta")),
    ),
    figures=(Figure("bounds", where=CONVEX | MIDDLE), Figure("bounds", where=NETWORK | MIDDLE)),
    claims=(
        Claim(
            "The convex bounds hold for SGD, SWA and LAWA",
            "Table 1",
            under_its_bound("sgd", "swa-all", "lawa"),
        ),
        Claim("Theorem 4.6 holds for the learned s", "4.2", under_its_bound("sewa")),
        Claim(
            "Theorem 4.6 holds for s = K / k, which its proof allows",
            "4.2",
            under_its_bound("random"),
        ),
        Claim(
            "SeWA is more stable than SGD and LAWA on a convex loss",
            "Table 1",
            beats("sewa", ("sgd", "lawa"), "divergence", **CONVEX, **MIDDLE),
            indication=BOUNDS_ONLY,
            id="main",
        ),
        Claim(
            "SeWA is more stable than SGD and LAWA on a network",
            "Table 1",
            beats("sewa", ("sgd", "lawa"), "divergence", **NETWORK, **MIDDLE),
            indication=BOUNDS_ONLY,
            id="main",
        ),
        Claim(
            "SGD's divergence grows no faster than T^(1/2)",
            "Table 1",
            (growth("sgd", 1 / 2),),
            indication=FREE_CONSTANT,
        ),
        Claim(
            "SeWA's divergence grows no faster than Theorem 4.11's T^(1/(k+1))",
            "4.2",
            (growth("sewa", 1 / (BY_STEPS["k"] + 1)),),
            indication=FREE_CONSTANT,
        ),
        Claim(
            "Lookahead has a smaller gap than SGD",
            "poster",
            beats("lookahead", ["sgd"], "gap", **CONVEX, **MIDDLE),
            indication=BOUNDS_ONLY,
        ),
    ),
    notes=(
        "T is the number of steps. "
        "Each run trains one learner on a data set and 50 twins on copies with one "
        "example drawn afresh. Divergence is their mean distance from it. The gap is a twin's loss "
        "on the example that it lacks, minus the learner's. In expectation, that is test loss "
        "minus training loss.",
        "The convex problem is logistic regression with L = 1 and beta = 1/4, at a step of 0.1. "
        "Random is SeWA with s left at K / k. As in the proofs, all twins share one mask.",
        "The network's step is c / t. The exponents in the claims are the largest that the proof's "
        "c * beta < 1 allows. A bound in O() has a free constant, so a finite range of T tests "
        "its rate, and can't refute it.",
    ),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Table 1", "main", "SeWA is more stable than SGD and LAWA"),),
)

figure1 = Experiment(
    name="figure1",
    title="SeWA Figure 1: the loss surface, and the sharpness of each solution",
    tasks=HOPPERS,
    methods=METHODS,
    settings={"landscape": True, "episodes": 1},
    seeds=10,
    default_scale="paper",
    scales={"smoke": {"seeds": 2}},
    tables=(
        Table("top_eigenvalue", versus=SEWA, average=True),
        Table("perturbed_rise", versus=SEWA, average=True),
    ),
    figures=(Figure("landscape"),),
    claims=(
        Claim(
            "SeWA has the lowest top eigenvalue",
            "1",
            beats("sewa", BASELINES, "top_eigenvalue"),
            indication=NO_SHARPNESS,
            id="main",
        ),
        Claim(
            "SeWA's loss rises least under noise",
            "1",
            beats("sewa", BASELINES, "perturbed_rise"),
            indication=NO_SHARPNESS,
        ),
    ),
    notes=("The paper doesn't say which task its figure shows, and it measures no sharpness.",),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Figure 1"),),
)

EXPERIMENTS = (table1, figure1)
