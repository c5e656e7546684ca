"""This project's own experiments: every method side by side, and the tuning behind it."""

from dataclasses import replace

from ...tasks.catalog import TASKS as CATALOG
from ..spec.claims import Beats, Claim, Ratio, Wins, beats
from ..spec.experiment import DEVELOPMENT_SEED, Experiment, Figure, Table, Tuning
from .d4rl import SEWA, TASKS
from .trial import ENTRANTS, TUNED
from .tuned import TUNED_SEWA
from .vision import table12

METHODS = (
    *("sgd", "swa", "ema", "lawa", "random", "twa", "lookahead", "slrla", "sewa"),
    *("best", "greedy", "ema-tuned", "newton", "search", "search-random", "search-single"),
    *("decay", "settle"),
)
CONTROLS = ("search-random", "search-single")
NEWTON = {"method": "newton"}
SEARCH = {"method": "search"}
QUICK = {"newton.rank": 4, "newton.gradient_batches": 2, "budget": 10}
CUT_DOWN = {"newton.rank": 8, "newton.gradient_batches": 10, "budget": 60}
SMOKE = {"seeds": 1, "settings": QUICK}

# Each method that has settings gets four values of the one that matters most, with its default.
SUBSETS = ("swa", "lawa", "random", "sewa", "greedy", "newton", "blend", "search", "search-random")
FOUR_SETTINGS = {
    **{f"{method}.K": (10, 20, 50, 100) for method in SUBSETS},
    "ema.decay": (0.8, 0.9, 0.95, 0.99),
    "ema-tuned.horizons": (3, 5, 10, 20),
    "power-ema.width": (0.01, 0.025, 0.05, 0.1),
    "twa.lr": (0.002, 0.02, 0.2, 2.0),
    "lookahead.alpha": (0.2, 0.5, 0.8, 0.9),
    "slrla.beta": (1e-6, 1e-5, 1e-4, 1e-3),
    "decay.share": (0.05, 0.1, 0.2, 0.4),
    "settle.rate": (0.03, 0.1, 0.3, 1.0),
    "schedule-free.beta": (0.8, 0.9, 0.95, 0.98),
}
PAPERS = {
    "swa": "Izmailov et al., 2018",
    "lawa": "Kaddour, 2022",
    **dict.fromkeys(("random", "sewa", TUNED), "Wang et al., 2025"),
    "twa": "Li et al., 2023",
    "lookahead": "Zhang et al., 2019",
    "slrla": "Zhou et al., 2021",
    "greedy": "Wortsman et al., 2022",
    "power-ema": "Karras et al., 2024",
    "schedule-free": "Defazio et al., 2024",
    **dict.fromkeys(("ema", "ema-tuned", "best", "decay"), "common practice"),
    **dict.fromkeys(("blend", "newton", "settle", "search", *CONTROLS), "sewa-bench"),
}


def ranking(metric: str, average: bool = False) -> Table:
    return Table(metric, ("method",), ("task",), versus=SEWA, average=average)


d4rl = Experiment(
    "leaderboard-d4rl",
    "Leaderboard: behaviour cloning",
    TASKS,
    (*METHODS, TUNED, "power-ema", "blend", "schedule-free"),
    seeds=10,
    default_scale="paper",
    scales={
        "paper": {"settings": {"twa.max_iteration": 300}},
        "smoke": SMOKE | {"tuning": Tuning({"lawa.K": (5, 10)}, seeds=1, budget=4)},
    },
    tuning=Tuning(FOUR_SETTINGS, budget=4),
    ranked_by=("score", "loss"),
    papers=PAPERS,
    # In an entrant's table, "ours" would mean theirs.
    labels={TUNED: ENTRANTS[TUNED], "newton": "Newton", "search": "Search"},
    tables=(ranking("return", average=True), ranking("loss", average=True)),
    figures=(Figure("tradeoff", "return", versus=SEWA), Figure("tradeoff", "loss", versus=SEWA)),
    claims=(
        Claim(
            "Newton's held-out loss is below SeWA's and LAWA's in 90% of runs",
            "ours",
            tuple(Wins(NEWTON, {"method": rival}, "loss", 0.9) for rival in ("sewa", "lawa")),
        ),
        Claim(
            "Newton takes at most half of SeWA's time",
            "ours",
            (Ratio(NEWTON, SEWA, "select_seconds", at_most=0.5),),
        ),
        Claim("Newton's return beats SeWA's", "ours", beats("newton", ["sewa"], "return")),
        Claim(
            "Search, with the simulator, has 10% more return than SeWA",
            "ours",
            (Ratio(SEARCH, SEWA, "return", at_least=1.1),),
        ),
        Claim(
            "Search beats Best of N and Best single, all with the simulator",
            "ours",
            beats("search", CONTROLS, "return"),
        ),
    ),
    notes=(
        "Newton, Settle, Blend and Search are this project's own. Search and its two controls "
        "have the same budget of episodes, none a test episode.",
        "Tuning picks K for both forms of SeWA. The tuned one's t and rate come from a larger "
        "search of their own, 'make tuning-sewa'.",
    ),
)

supervised = Experiment(
    "leaderboard-supervised",
    "Leaderboard: images, text and depth",
    ("cifar100-resnet", "imagenet-vit", "agnews", "nyuv2", "ptb"),
    METHODS,
    scales={
        "medium": {"settings": CUT_DOWN, "skipped": ("ptb",)},
        "small": {"settings": CUT_DOWN, "seeds": 2},
        "smoke": SMOKE,
    },
    tables=tuple(map(ranking, ("accuracy", "rmse", "perplexity", "loss"))),
    figures=(Figure("tradeoff", versus=SEWA),),
    notes=(
        "Here a trial of search and of its controls is one validation batch.",
        "TWA's rate on the pretrained ViT of medium scale is tuned at that scale. Its other rates, "
        "and SLRLA's beta, are tuned at small scale, where the networks differ.",
        "At medium scale, the recipes and seeds are those of Figures 3, 4 and 6 and Table 5. The "
        "committed records come from training those runs again, and rounding differs between "
        "CPUs, so compare within a page. Decay and Settle on PTB were trained on another kind of "
        "CPU than the rest, which loosens their pairing.",
        "TWA on the ViT comes from training those runs once more, perhaps on another kind of CPU, "
        "which would loosen its pairing too. At the rate of small scale, 0.2, it diverges there.",
    ),
    recipe_assumed=True,
)

newton = Experiment(
    "newton",
    "Newton at K = 10 against LAWA at K = 100",
    TASKS,
    ("lawa", "newton"),
    settings={"lawa.K": 100, "newton.K": 10, "episodes": 1},
    seeds=10,
    default_scale="paper",
    scales={"smoke": SMOKE},
    tables=(Table("loss", versus=NEWTON, average=True),),
    claims=(
        Claim(
            "Newton at K = 10 has a lower held-out loss than LAWA at K = 100",
            "ours",
            (Beats(NEWTON, {"method": "lawa"}, "loss"),),
        ),
    ),
)

TUNED_GRID = {"slrla.beta": (1e-4, 1e-3, 1e-2), "twa.lr": (0.002, 0.02, 0.2)}
tuning_d4rl = Experiment(
    "tuning-d4rl",
    "Tuning on validation data: behaviour cloning",
    TASKS,
    ("slrla", "twa"),
    {
        "slrla.beta": (1e-6, 1e-5, *TUNED_GRID["slrla.beta"]),
        "twa.lr": (*TUNED_GRID["twa.lr"], 2, 20),
    },
    seeds=1,
    first_seed=DEVELOPMENT_SEED,
    default_scale="paper",
    scales={"paper": d4rl.scales["paper"]},
    tables=tuple(
        Table("validation_loss", columns=(axis,), where={"method": axis.partition(".")[0]})
        for axis in TUNED_GRID
    ),
    notes=("Each task uses the value with the lowest loss here, at every scale.",),
)
tuning_supervised = replace(
    tuning_d4rl,
    name="tuning-supervised",
    title="Tuning on validation data: images, text and depth",
    tasks=tuple(name for name in CATALOG if name not in TASKS and not name.startswith("twins")),
    grid={
        "slrla.beta": (*tuning_d4rl.grid["slrla.beta"], 0.1),
        "twa.lr": (2e-5, 2e-4, *tuning_d4rl.grid["twa.lr"]),
    },
    default_scale="small",
    scales={},
)

TWA_RATES = (2e-5, 2e-4, 2e-3, 2e-2, 0.2)
tuning_table12 = Experiment(
    "tuning-table12",
    "Tuning on validation data: TWA's rate in Table 12",
    table12.tasks,
    ("twa",),
    {"twa.lr": (*TWA_RATES, 2.0, 20.0)},
    settings=table12.at("medium").settings,
    seeds=2,
    first_seed=DEVELOPMENT_SEED,
    default_scale="medium",
    scales={"smoke": {"settings": {"steps": 60, "stride": 1}}},
    tables=(Table("validation_loss", columns=("twa.lr",)),),
    notes=("At medium scale, the task uses the value with the lowest loss here.",),
)
tuning_vit = replace(
    tuning_table12,
    name="tuning-vit",
    title="Tuning on validation data: TWA's rate on the pretrained ViT",
    tasks=("imagenet-vit",),
    grid={"twa.lr": TWA_RATES},
    settings={},
    scales={},
)
tuning_slrla = replace(
    tuning_vit,
    name="tuning-slrla",
    title="Tuning on validation data: SLRLA's beta for ResNet18 on CIFAR-100",
    tasks=("cifar100-resnet18",),
    methods=("slrla",),
    grid={"slrla.beta": (1e-5, 1e-4, 1e-3, 1e-2)},
    seeds=1,
    tables=(Table("validation_loss", columns=("slrla.beta",)),),
)

tuning_batchnorm = Experiment(
    "tuning-batchnorm",
    "How many batches BatchNorm's statistics need, for the ResNet on CIFAR-100",
    ("cifar100-resnet",),
    ("sgd", "lawa"),
    {"bn_batches": (5, 10, 20, 50, 100, 371)},
    settings={"steps": 2000, "windows": 2, "spacing": 1000},
    seeds=1,
    first_seed=DEVELOPMENT_SEED,
    default_scale="medium",
    scales={"smoke": {"settings": {"steps": 60, "spacing": 10}, "grid": {"bn_batches": (1, 2)}}},
    tables=(Table("accuracy", ("method", "window"), ("bn_batches",)),),
    notes=(
        "371 batches are one pass over the data. The paper presets of CIFAR take the fewest "
        "batches from which on these four models' accuracy stays within 0.1 points of its value "
        "at 371, in the mean of the absolute differences. That rule was fixed before the run.",
    ),
)

tuning_sewa = Experiment(
    "tuning-sewa",
    "Tuning SeWA on validation data: t, its rate and its normalisation",
    TASKS,
    ("sewa",),
    {"normalise": (True, False), "t": (0.1, 0.3, 1.0, 3.0), "sewa.lr": (0.003, 0.01, 0.03, 0.1)},
    settings={"episodes": 1},
    seeds=2,
    first_seed=DEVELOPMENT_SEED,
    default_scale="paper",
    data="d4rl-policies",
    scales={"smoke": {"data": None}},
    tables=(Table("validation_loss", ("normalise", "t"), ("sewa.lr",)),),
    notes=(
        f"One setting serves all six tasks. The trial has t = {TUNED_SEWA['t']} and a rate of "
        f"{TUNED_SEWA['lr']}, which were picked on a run of this grid whose records are lost.",
    ),
)
tuning_iterations = replace(
    tuning_sewa,
    name="tuning-iterations",
    title="Tuning SeWA on validation data: its iterations, at the trial's t and rate",
    grid={"max_iteration": (300, 1000, 3000)},
    settings={"episodes": 1, "t": TUNED_SEWA["t"], "sewa.lr": TUNED_SEWA["lr"]},
    scales={"smoke": {"data": None, "grid": {"max_iteration": (3, 10)}}},
    tables=(Table("validation_loss", ("method",), ("max_iteration",)),),
    notes=(),
)

EXPERIMENTS = (
    d4rl,
    supervised,
    newton,
    tuning_d4rl,
    tuning_supervised,
    tuning_table12,
    tuning_vit,
    tuning_slrla,
    tuning_batchnorm,
    tuning_sewa,
    tuning_iterations,
)
GROUPS = {
    "leaderboard": (d4rl.name, supervised.name),
    "tuning": (tuning_d4rl.name, tuning_supervised.name),
    "tuning-medium": (tuning_table12.name, tuning_vit.name, tuning_slrla.name),
}
