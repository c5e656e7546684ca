"""The trial of SeWA. docs/findings/trial.md has its protocol, which was fixed before it ran."""

from dataclasses import replace

from ..spec.claims import Beats, Claim, GainsMore, all_beat, beats, within
from ..spec.experiment import FIRST_RULE, Experiment, Figure, Lookalike, Published, Table
from .d4rl import AVERAGING, BASELINES, SEWA, TASKS, table2
from .tuned import TUNED_SEWA

FIRST_SEED = 1000  # results use 0 to 29, and development 100 and up
TUNED = "sewa:" + ":".join(f"{key}={value}" for key, value in TUNED_SEWA.items())
CODE = "sewa-code"
GENERAL = "sewa-code:variant=general"
FULL = "sewa:rank=full"
LAWA = {"method": "lawa"}
ENTRANTS = {"sewa": "SeWA", TUNED: "SeWA (tuned)", CODE: "SeWA (code)", GENERAL: "SeWA (general)"}
QUICK = {"newton.rank": 4, "newton.gradient_batches": 2, "max_iteration": 5}
AVERAGING_HELPS = Claim(
    "Every averaging baseline beats SGD", "5.1", all_beat(AVERAGING, "sgd", "return")
)
TUNING_NOTE = (
    "The settings of SeWA (tuned) were picked on seeds 100 and 101, in a run whose records are "
    "lost. In the committed run of the same grid, tuning-sewa, they are near the best."
)
OUR_SWA = "it rests on our schedule for SWA, which doesn't suit this recipe"


def beats_lawa_by_task(method: str) -> tuple[Beats, ...]:
    """For each task, the comparison that a method's return beats LAWA's there."""
    return tuple(
        Beats({"method": method, "task": task}, LAWA | {"task": task}, "return") for task in TASKS
    )


def published_for(*entrants: str) -> tuple[Published, ...]:
    """The paper's Table 2, with SeWA's numbers repeated for each of these other forms of SeWA."""
    cells = list(table2.published)
    for entrant in entrants:
        for cell in table2.published:
            if cell.where["method"] == "sewa":
                cells.append(replace(cell, where={**cell.where, "method": entrant}))
    return tuple(cells)


policies = Experiment(
    name="trial-policies",
    title="The trial, deciding arm: our recipe on D4RL's medium policies",
    tasks=TASKS,
    methods=(*BASELINES, *ENTRANTS, "latest", "newton", "twa"),
    settings={"K": 20, "twa.max_iteration": 300},
    seeds=30,
    first_seed=FIRST_SEED,
    registered=True,
    rule=FIRST_RULE,
    default_scale="paper",
    data="d4rl-policies",
    scales={"smoke": {"seeds": 4, "data": None, "settings": QUICK}},
    labels=ENTRANTS,
    tables=(
        Table("return", rows=("method",), columns=("task",), versus=SEWA, average=True),
        Table("loss", rows=("method",), columns=("task",), versus=SEWA, average=True),
    ),
    figures=(Figure("differences", "return", where=SEWA), Figure("lookalike")),
    lookalike=Lookalike("return", method="sewa", rivals=BASELINES),
    published=published_for(TUNED, CODE, GENERAL),
    claims=(
        *(
            Claim(f"{name} beats every baseline", "5.1", beats(entrant, BASELINES, "return"))
            for entrant, name in ENTRANTS.items()
        ),
        Claim("SeWA beats SGD", "5.1", beats("sewa", ["sgd"], "return")),
        AVERAGING_HELPS,
        Claim("SeWA beats LAWA", "ours", beats("sewa", ["lawa"], "return")),
        Claim("SeWA (tuned) beats SeWA", "ours", beats(TUNED, ["sewa"], "return")),
        Claim("SeWA (code) beats LAWA", "ours", beats(CODE, ["lawa"], "return")),
        Claim(
            "SeWA and SeWA (code) beat the latest K",
            "ours",
            all_beat(("sewa", CODE), "latest", "return"),
        ),
        Claim("Newton's return beats SeWA's", "ours", beats("newton", ["sewa"], "return")),
        Claim(
            "On one task or more, SGD beats LAWA",
            "ours",
            beats_lawa_by_task("sgd"),
            needs_all=False,
        ),
        Claim(
            "On one task or more, SeWA beats LAWA",
            "ours",
            beats_lawa_by_task("sewa"),
            needs_all=False,
        ),
    ),
    notes=(TUNING_NOTE,),
    recipe_assumed=True,
)

author = replace(
    policies,
    name="trial-author",
    title="The trial: an author's recipe on D4RL's medium policies",
    settings={**policies.settings, "recipe": "author"},
    claims=tuple(
        replace(claim, indication=OUR_SWA) if claim.text == AVERAGING_HELPS.text else claim
        for claim in policies.claims
    ),
    notes=(
        "The recipe and the code's masks follow charleshsc/SeWAEXT, by one of SeWA's authors. "
        "SWA's schedule is ours: it lowers the rate from 75% of training, while this recipe's "
        "rate is still rising.",
        TUNING_NOTE,
    ),
)

builtin = replace(
    policies, name="trial-builtin", title="The trial: our recipe on the built-in data", data=None
)

CONTROL = Experiment(
    name="",
    title="",
    tasks=tuple(task for task in TASKS if task.endswith("medium")),
    methods=(),
    settings={"K": 20},
    seeds=10,
    first_seed=FIRST_SEED,
    registered=True,
    rule=FIRST_RULE,
    default_scale="paper",
    data="d4rl-policies",
    scales={"smoke": {"seeds": 2, "data": None, "settings": QUICK}},
    labels=ENTRANTS,
)


def control(
    name: str, title: str, axis: str, values: tuple[float, ...], claims: tuple[Claim, ...]
) -> Experiment:
    """An experiment that sweeps one setting, and shows each method's gain over LAWA along it."""
    return replace(
        CONTROL,
        name=name,
        title=title,
        methods=("sgd", "lawa", "sewa", TUNED),
        grid={axis: values},
        tables=tuple(Table(metric, rows=(axis,), versus=SEWA) for metric in ("return", "loss")),
        figures=tuple(Figure("gains", metric, x=axis, where=LAWA) for metric in ("return", "loss")),
        claims=claims,
    )


planted = control(
    name="trial-planted",
    title="The trial's positive control: untrained checkpoints planted in the pool",
    axis="planted",
    values=(0.0, 0.1, 0.3),
    claims=tuple(
        Claim(
            f"With 30% planted, SeWA beats LAWA in {metric}",
            "ours",
            beats("sewa", ["lawa"], metric, planted=0.3),
        )
        for metric in ("return", "loss")
    ),
)

RATES = (1e-3, 3e-3, 1e-2, 3e-2)
rates = control(
    name="trial-rates",
    title="The trial's control of instability: a higher and higher learning rate",
    axis="lr",
    values=RATES,
    claims=(
        Claim(
            "SeWA's gain over LAWA grows with instability",
            "Remark 3.1, B.5",
            (
                GainsMore(
                    SEWA | {"lr": RATES[-1]}, SEWA | {"lr": RATES[0]}, "return", baseline="lawa"
                ),
            ),
            indication="the paper varies the task, and not the learning rate",
        ),
        Claim(
            "At one of the higher rates, SeWA beats LAWA",
            "ours",
            tuple(Beats(SEWA | {"lr": lr}, LAWA | {"lr": lr}, "return") for lr in RATES[1:]),
            needs_all=False,
        ),
    ),
)

rank = replace(
    CONTROL,
    name="trial-rank",
    title="The trial's control of the tuned path: SeWA on the whole pool",
    methods=("sewa", FULL),
    tables=tuple(Table(metric, versus=SEWA, average=True) for metric in ("return", "loss")),
    claims=(
        Claim(
            "The tuned path's return is within 5% of rank=full's",
            "ours",
            (within(0.05, SEWA, {"method": FULL}, "return"),),
        ),
    ),
)

EXPERIMENTS = (policies, author, builtin, planted, rates, rank)
GROUPS = {"trial": tuple(experiment.name for experiment in EXPERIMENTS)}
