"""SeWA section 5.1: Tables 2 and 3, and Figure 2."""

from dataclasses import replace

from ...tasks.catalog import D4RL_TASKS
from ..spec.claims import Beats, Claim, all_beat, beats, within
from ..spec.experiment import (
    SEWA_PAPER,
    Experiment,
    Figure,
    Published,
    Result,
    Table,
    published,
)
from .d4rl_published import RETURNS

TASKS = tuple(D4RL_TASKS)
METHODS = ("sgd", "swa", "ema", "lawa", "random", "sewa")
BASELINES = ("sgd", "swa", "ema", "lawa", "random")
AVERAGING = ("swa", "ema", "lawa", "random")
METHODS_WITH_K = (*AVERAGING, "sewa")
SEWA = {"method": "sewa"}
GRID = {"K": tuple(RETURNS)}


def published_returns() -> tuple[Published, ...]:
    """Every number of the paper's Table 3."""
    cells = []
    for K, rows in RETURNS.items():
        for task, row in rows.items():
            cells += published("return", "method", METHODS, row, task=task, K=K)
    return tuple(cells)


def sewa_beats_baselines_at_every_K() -> tuple[Beats, ...]:
    """The comparisons of SeWA's return with each baseline's, at each K of Table 3."""
    comparisons = []
    for K in RETURNS:
        comparisons += beats("sewa", BASELINES, "return", K=K)
    return tuple(comparisons)


TABLE3_PUBLISHED = published_returns()

table2 = Experiment(
    name="table2",
    title="SeWA Table 2: behaviour cloning, K = 20 of the last k checkpoints",
    tasks=TASKS,
    methods=METHODS,
    settings={"K": 20},
    default_scale="paper",
    recipe_assumed=True,
    scales={"smoke": {"seeds": 2}},
    tables=(
        Table("return", versus=SEWA, average=True),
        Table("score", average=True),
        Table("loss", versus=SEWA, average=True),
    ),
    figures=(Figure("differences", "return", where=SEWA), Figure("selection", where=SEWA)),
    published=tuple(cell for cell in TABLE3_PUBLISHED if cell.where["K"] == 20),
    claims=(
        Claim("SeWA beats every baseline", "5.1", beats("sewa", BASELINES, "return"), id="main"),
        Claim("SeWA beats SGD", "5.1", beats("sewa", ["sgd"], "return")),
        Claim("Every averaging baseline beats SGD", "5.1", all_beat(AVERAGING, "sgd", "return")),
        Claim("SeWA has the lowest held-out loss", "ours", beats("sewa", BASELINES, "loss")),
    ),
    confirmed_by="confirm",
    notes=("In the paper's own Table 2, EMA beats SeWA on walker2d-medium.",),
    results=(Result(SEWA_PAPER, "Table 2"),),
)

figure2 = Experiment(
    name="figure2",
    title="SeWA Figure 2: mean return over the six tasks, against K",
    tasks=TASKS,
    methods=METHODS,
    grid=GRID,
    default_scale="paper",
    recipe_assumed=True,
    scales={"smoke": {"seeds": 2}},
    tables=(Table("return", rows=("K",), versus=SEWA),),
    figures=(
        Figure("lines", "return", x="K", versus=SEWA),
        Figure("lines", "loss", x="K", versus=SEWA),
    ),
    published=TABLE3_PUBLISHED,
    claims=(
        Claim(
            "Every method gains from K = 10 to K = 100",
            "5.1",
            tuple(
                Beats({"method": method, "K": 100}, {"method": method, "K": 10}, "return")
                for method in METHODS_WITH_K
            ),
            id="larger-K",
        ),
        Claim(
            "The gain levels off: K = 100 is within 2% of K = 50",
            "5.1",
            tuple(
                within(0.02, {"method": method, "K": 100}, {"method": method, "K": 50}, "return")
                for method in METHODS_WITH_K
            ),
        ),
    ),
    part_of="table3",
    results=(Result(SEWA_PAPER, "Figure 2", "larger-K"),),
)

table3 = replace(
    figure2,
    name="table3",
    title="SeWA Table 3 and Figure 2: behaviour cloning at K = 10, 20, 50 and 100",
    part_of="",
    tables=(
        Table("return", rows=("K", "task"), versus=SEWA, average=True),
        Table("loss", rows=("K", "task"), average=True),
    ),
    claims=(
        Claim(
            "SeWA beats every baseline at every K",
            "5.1",
            sewa_beats_baselines_at_every_K(),
            id="main",
        ),
        Claim(
            "SeWA at K = 10 beats the baselines at K = 100",
            "5.1",
            tuple(
                Beats(SEWA | {"K": 10}, {"method": method, "K": 100}, "return")
                for method in AVERAGING
            ),
        ),
        *figure2.claims,
    ),
    notes=(
        "In the paper's own table, EMA beats SeWA in 3 of the 24 rows.",
        "The paper prints SWA's mean at K = 50 as 3280.8, but its six rows give 3266.9. "
        "The paper's means shown here are computed from its rows.",
    ),
    results=(Result(SEWA_PAPER, "Table 3"), *figure2.results),
)

EXPERIMENTS = (table2, table3, figure2)
