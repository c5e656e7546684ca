"""The confirmatory study of Table 2. docs/confirm.md has its protocol, fixed before any run."""

from ..spec.claims import Claim, all_beat, beats
from ..spec.experiment import SEWA_PAPER, Experiment, Figure, Result, Table
from .d4rl import AVERAGING, BASELINES, METHODS, SEWA, TASKS
from .trial import ENTRANTS, TUNED, published_for

LOWEST_LOSS = "has the lowest held-out loss"

confirm = Experiment(
    "confirm",
    "The confirmation of Table 2: does SeWA beat every baseline?",
    TASKS,
    (*METHODS, TUNED),
    settings={"K": 20},
    seeds=200,
    first_seed=2000,
    registered=True,
    margin=0.01,
    data=("builtin", "d4rl-policies"),
    default_scale="paper",
    recipe_assumed=True,
    scales={"smoke": {"seeds": 2, "data": None}},
    tables=(
        Table("return", versus=SEWA, average=True),
        Table("loss", versus=SEWA, average=True),
    ),
    figures=(Figure("differences", "return", where=SEWA),),
    labels={TUNED: ENTRANTS[TUNED]},
    published=published_for(TUNED),
    main_claims=2,
    claims=(
        Claim("SeWA beats every baseline", "5.1", beats("sewa", BASELINES, "return"), id="main"),
        Claim(
            "SeWA (tuned) beats every baseline",
            "5.1",
            beats(TUNED, BASELINES, "return"),
            id="tuned",
        ),
        Claim("SeWA beats SGD", "5.1", beats("sewa", ["sgd"], "return")),
        Claim("Every averaging baseline beats SGD", "5.1", all_beat(AVERAGING, "sgd", "return")),
        Claim(f"SeWA {LOWEST_LOSS}", "ours", beats("sewa", BASELINES, "loss")),
        Claim(f"SeWA (tuned) {LOWEST_LOSS}", "ours", beats(TUNED, BASELINES, "loss")),
    ),
    results=tuple(
        Result(SEWA_PAPER, "Table 2, confirmation", claim) for claim in ("main", "tuned")
    ),
)

EXPERIMENTS = (confirm,)
