"""Can averaging replace the learning rate's decay? Each family gets its own best rate."""

from dataclasses import replace

from ..spec.claims import Claim, beats
from ..spec.experiment import Experiment, Figure, Table, Tuning

DECAY = {"method": "decay"}
ROOT = "decay:shape=1-sqrt"
FROM_LAST = "settle:width=0"
WITHIN = "settle:within=true"
SHORT = "settle:share=0.02"
LONG = "settle:share=0.08"
AVERAGES = (
    *("lawa", "sewa", "newton", "twa", "ema-tuned", "power-ema"),
    *("wsm", "extra-merge", "bema", "swad"),
)
SCHEDULES = ("decay", ROOT, "decay-ema", "cosine", "schedule-free")
RATES = (0.002, 0.004, 0.008, 0.016, 0.032)
TUNED = {
    "lr": (*RATES, 0.064, 0.128),  # schedule-free does best at a far higher rate than the others
    "settle.rate": (0.03, 0.1, 0.3, 1.0),
    "twa.lr": (0.2, 0.6, 2.0, 6.0),
    "power-ema.width": (0.02, 0.05, 0.1),
    "wsm.window": (0.03, 0.06, 0.12, 0.25),
}
FIRST_SEED = 3000  # no earlier run has used these
QUICK = {"newton.rank": 4, "newton.gradient_batches": 2, "swad.checks": 10}

methods = Experiment(
    "anneal-methods",
    "Can averaging replace the decay? A language model",
    ("gpt",),
    ("sgd", *SCHEDULES, *AVERAGES, "settle", SHORT, LONG, WITHIN, FROM_LAST),
    settings={"newton.rank": 16, "newton.gradient_batches": 40},
    seeds=8,
    first_seed=FIRST_SEED,
    registered=True,
    margin=0.001,  # about 0.002 nats; the usual 1% would be a large part of any gain here
    tuning=Tuning(TUNED, seeds=4),
    scales={"smoke": {"seeds": 2, "settings": QUICK, "tuning": Tuning({"lr": RATES[1:3]}, 1)}},
    labels={
        "sgd": "Last checkpoint",
        ROOT: "Decay (1 - sqrt)",
        "settle": "Settle (+5%)",
        SHORT: "Settle (+2%)",
        LONG: "Settle (+8%)",
        WITHIN: "Settle (equal steps)",
        FROM_LAST: "+5% from the last",
    },
    tables=(
        Table("loss", ("method",), ("task",), spread=True, gains=True, recovers=DECAY),
        Table("bits_per_byte", ("method",), ("task",)),
    ),
    figures=(
        Figure("recovered", "loss", "cost", where=DECAY),
        Figure("profile", "validation_loss", "lr", where=DECAY),
    ),
    claims=(
        Claim(
            "A merge matches or beats the decay",
            "WSM",
            beats("wsm", ["decay"], "loss"),
            indication="the paper's model has 16 billion parameters",
        ),
        Claim(
            "Settle beats the decay, with 5% more steps", "ours", beats("settle", ["decay"], "loss")
        ),
        Claim(
            "Settle beats the same steps from the last checkpoint",
            "ours",
            beats("settle", [FROM_LAST], "loss"),
        ),
        Claim("Settle beats the decay, in equal steps", "ours", beats(WITHIN, ["decay"], "loss")),
        Claim("The decay beats every average", "ours", beats("decay", AVERAGES, "loss")),
        Claim("SeWA beats LAWA", "ours", beats("sewa", ["lawa"], "loss")),
        Claim("Averaging adds to a decay", "ours", beats("decay-ema", ["decay"], "loss")),
    ),
    notes=(
        "The decay is linear, over the last 20% of the steps. The pool is the last quarter of the "
        "run. WSM is arXiv 2507.17634.",
        "Methods at one rate fork from one run, so their differences are precise. Those at "
        "different rates, as listed under Tuning, share only the initialisation and the batches.",
    ),
)

length = replace(
    methods,
    name="anneal-length",
    title="Averaging and the decay, against the length of training",
    methods=("sgd", "decay", "power-ema", "settle"),
    settings={},
    grid={"steps": (300, 1200, 4800)},
    seeds=5,
    tuning=Tuning({"lr": (0.001, *RATES)}, seeds=3),
    scales={
        "smoke": {"seeds": 2, "grid": {"steps": (20, 40)}, "tuning": Tuning({"lr": RATES[1:3]}, 1)}
    },
    tables=(Table("loss", ("steps",), gains=True, recovers=DECAY),),
    figures=(Figure("recovered", "loss", "steps", where=DECAY),),
    claims=(),
    notes=("The learning rate is tuned for each method and length.",),
)

EXPERIMENTS = (methods, length)
GROUPS = {"anneal": (methods.name, length.name)}
