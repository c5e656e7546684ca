"""The confirmatory study of Table 2. docs/confirm.md has its protocol, fixed before any run."""

from ..spec.claims import Claim, all_beat, beats
from ..spec.experiment import Experiment, Figure, Table
from .d4rl import AVERAGING, BASELINES, METHODS, SEWA, TASKS, table2

confirm = Experiment(
    "confirm",
    "The confirmation of Table 2: does SeWA beat every baseline?",
    TASKS,
    METHODS,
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
    published=table2.published,
    notes=(
        "In the committed records, the first seeds ran from the commit that registered the study. "
        "Most of those from 2045 on ran from later commits, which simulate faster, under another "
        "build of Python and with several jobs in one process. Some jobs of the first seeds were "
        "run again in those ways, and gave the same results bit for bit. The table of cost mixes "
        "these speeds.",
    ),
    claims=(
        Claim("SeWA beats every baseline", "5.1", beats("sewa", BASELINES, "return")),
        Claim("SeWA beats SGD", "5.1", beats("sewa", ["sgd"], "return")),
        Claim("Every averaging baseline beats SGD", "5.1", all_beat(AVERAGING, "sgd", "return")),
        Claim("SeWA has the lowest held-out loss", "ours", beats("sewa", BASELINES, "loss")),
    ),
)

EXPERIMENTS = (confirm,)
