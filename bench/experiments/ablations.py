"""SeWA appendix B.6: Tables 6 to 11, all on Hopper at K = 50."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..spec.claims import Beats, Claim, Ratio, Steadier, beats, within
from ..spec.experiment import (
    SEWA_PAPER,
    Experiment,
    Figure,
    Published,
    Result,
    Table,
    published,
)

HOPPERS = ("hopper-medium", "hopper-medium-expert")
BASE = Experiment(
    name="",
    title="",
    tasks=HOPPERS,
    methods=("sewa",),
    settings={"K": 50},
    default_scale="paper",
    recipe_assumed=True,
    scales={"smoke": {"seeds": 2}},
)


def sewa(**where: Any) -> dict[str, Any]:
    """SeWA's cell at these values of the axes."""
    return {"method": "sewa", **where}


def printed(axis: str, headings: Sequence[Any], *rows: Sequence[float]) -> tuple[Published, ...]:
    """A table of the paper. Each task has a row of means, and then one of standard deviations."""
    subjects = itertools.product(HOPPERS, ("return", "return_sd"))
    cells = []
    for (task, metric), row in zip(subjects, rows, strict=True):
        cells += published(metric, axis, headings, row, task=task)
    return tuple(cells)


def sweep(name: str, what: str, axis: str, values: Sequence[Any], default: Any) -> Experiment:
    """An experiment that varies one setting of SeWA, and compares each value with its default."""
    return replace(
        BASE,
        name=name,
        title=f"SeWA Table {name.removeprefix('table')}: {what}",
        grid={axis: values},
        tables=(
            Table(
                "return",
                rows=("method", "task"),
                columns=(axis,),
                versus={axis: default},
                spread=True,
            ),
            Table("loss", rows=("method", "task"), columns=(axis,), versus={axis: default}),
            Table("seconds_per_iteration", rows=("method",), columns=(axis,)),
        ),
        figures=(Figure("lines", "return", x=axis, columns="task", versus={axis: default}),),
    )


T = (0.1, 0.3, 0.5, 0.7, 1.0)
table6 = replace(
    sweep("table6", "the temperature t", "t", T, default=1.0),
    published=printed(
        "t",
        T,
        (1372.11, 1377.29, 1384.03, 1384.45, 1389.28),
        (48.01, 47.12, 46.56, 47.02, 46.98),
        (1595.42, 1601.23, 1609.01, 1610.65, 1616.12),
        (12.51, 11.87, 11.35, 10.72, 10.58),
    ),
    claims=(
        Claim(
            "SeWA is robust to t: 0.3 to 0.7 are within 2% of t = 1",
            "B.6.1",
            tuple(within(0.02, sewa(t=t), sewa(t=1.0), "return") for t in T[1:-1]),
            id="main",
        ),
        Claim("t = 1 beats t = 0.1", "B.6.1", (Beats(sewa(t=1.0), sewa(t=0.1), "return"),)),
    ),
)

M = (1, 5, 10, 20)
table7 = replace(
    sweep("table7", "the number of masks M", "M", M, default=1),
    published=(
        *printed(
            "M",
            M,
            (1389.28, 1390.52, 1399.12, 1414.08),
            (46.98, 37.06, 30.95, 8.86),
            (1616.12, 1621.11, 1625.15, 1632.37),
            (10.58, 9.33, 7.95, 4.12),
        ),
        *published("seconds_per_iteration", "M", M, (0.25, 0.31, 0.33, 0.36)),
    ),
    claims=(
        Claim(
            "Larger M lowers the variance over seeds",
            "B.6.1",
            tuple(
                Steadier(sewa(M=20, task=task), sewa(M=1, task=task), "return") for task in HOPPERS
            ),
        ),
        Claim("M = 20 beats M = 1", "B.6.1", (Beats(sewa(M=20), sewa(M=1), "return"),), id="main"),
        Claim(
            "M = 20 takes at most 1.5 times as long as M = 1",
            "B.6.1",
            (Ratio(sewa(M=20), sewa(M=1), "seconds_per_iteration", at_most=1.5),),
        ),
    ),
    notes=(
        "Times are for one CPU thread, where M passes cost M times the arithmetic. "
        "The paper doesn't name its hardware; on a GPU the ratio may be much lower.",
    ),
)

ITERATIONS = (100, 500, 1000, 1500)
table8 = replace(
    sweep("table8", "the number of iterations", "max_iteration", ITERATIONS, default=1000),
    scales={"smoke": {"seeds": 2, "grid": {"max_iteration": (5, 10)}}},
    published=printed(
        "max_iteration",
        ITERATIONS,
        (1370.46, 1381.39, 1389.28, 1390.01),
        (48.90, 47.23, 46.98, 46.92),
        (1590.51, 1607.22, 1616.12, 1616.53),
        (12.33, 11.04, 10.58, 10.56),
    ),
    claims=(
        Claim(
            "1,000 iterations beat 100",
            "B.6.1",
            (Beats(sewa(max_iteration=1000), sewa(max_iteration=100), "return"),),
            id="main",
        ),
        Claim(
            "The gain saturates: 1,500 iterations are within 2% of 1,000",
            "B.6.1",
            (within(0.02, sewa(max_iteration=1500), sewa(max_iteration=1000), "return"),),
        ),
    ),
)

POOLS = (100, 500, 1000, 1500)
table9 = replace(
    sweep("table9", "the pool's size k", "k", POOLS, default=1000),
    scales={"smoke": {"seeds": 2, "grid": {"k": (60, 100)}}},
    published=printed(
        "k",
        POOLS,
        (1362.88, 1375.20, 1389.28, 1389.30),
        (49.45, 47.89, 46.98, 47.10),
        (1581.92, 1603.11, 1616.12, 1616.80),
        (13.42, 11.58, 10.58, 10.71),
    ),
    claims=(
        Claim(
            "k = 1,000 beats k = 100",
            "B.6.1",
            (Beats(sewa(k=1000), sewa(k=100), "return"),),
            id="main",
        ),
        Claim(
            "k = 500 and k = 1,500 are within 2% of k = 1,000",
            "B.6.1",
            tuple(within(0.02, sewa(k=k), sewa(k=1000), "return") for k in (500, 1500)),
        ),
    ),
)

BY_METHOD = (Table("return", versus=sewa(), spread=True), Table("loss", versus=sewa()))

table10 = replace(
    BASE,
    name="table10",
    title="SeWA Table 10: all k checkpoints, and the best K",
    methods=("sewa", "all", "topk"),
    tables=BY_METHOD,
    published=printed(
        "method",
        ("sewa", "all", "topk"),
        (1389.28, 1285.38, 1356.18),
        (46.98, 42.33, 40.44),
        (1616.12, 1483.20, 1533.28),
        (10.58, 10.33, 9.32),
    ),
    claims=(
        Claim(
            "SeWA beats all-k and top-K",
            "B.6.2",
            beats("sewa", ["all", "topk"], "return"),
            id="main",
        ),
    ),
    notes=(
        "The paper doesn't say what ranks the checkpoints for top-K. Here it is the loss on "
        "validation transitions, so no test episode plays a part.",
    ),
)

table11 = replace(
    BASE,
    name="table11",
    title="SeWA Table 11: SGD with the same extra steps",
    methods=("sgd", "sgd-extended", "sewa"),
    tables=BY_METHOD,
    published=printed(
        "method",
        ("sgd", "sgd-extended", "sewa"),
        (1245.04, 1275.34, 1389.28),
        (69.32, 67.31, 46.98),
        (1460.79, 1480.85, 1616.12),
        (15.31, 15.22, 10.58),
    ),
    claims=(
        Claim(
            "SeWA beats SGD with extra steps",
            "B.6.3",
            beats("sewa", ["sgd-extended"], "return"),
            id="main",
        ),
        Claim(
            "Selection costs about 10% of training (at most 15%)",
            "B.6.3",
            (Ratio(sewa(), sewa(), "select_seconds", at_most=0.15, divided_by="train_seconds"),),
        ),
    ),
    notes=(
        "The paper's 10% counts steps. An iteration of selection has a batch four times as large "
        "as a training step's, and also mixes the pool, so in seconds it costs more.",
    ),
)


def also_in_loss(experiment: Experiment) -> Experiment:
    """Ask each claim about return again in held-out loss, which varies far less between seeds."""
    claims = []
    for claim in experiment.claims:
        claims.append(claim)
        if all(comparison.metric == "return" for comparison in claim.comparisons):
            in_loss = tuple(replace(comparison, metric="loss") for comparison in claim.comparisons)
            text = f"{claim.text}, in held-out loss"
            why = "the paper reports return"
            claim_id = claim.id and f"{claim.id}-in-loss"
            claims.append(Claim(text, claim.source, in_loss, indication=why, id=claim_id))
    name = experiment.name.replace("table", "Table ")
    results = Result(SEWA_PAPER, name), Result(SEWA_PAPER, name, "main-in-loss")
    return replace(experiment, claims=tuple(claims), results=results)


EXPERIMENTS = tuple(map(also_in_loss, (table6, table7, table8, table9, table10, table11)))
