"""The Lookahead poster's three tables."""

from typing import Any

from ..spec.claims import Beats, Claim, beats
from ..spec.experiment import (
    POSTER,
    Experiment,
    Figure,
    Published,
    Result,
    Table,
    published,
)

RESNETS = ("cifar10-resnet18", "cifar100-resnet18")
COLUMNS = (
    *(f"cifar{classes}-{net}" for classes in (10, 100) for net in ("resnet18", "vgg-plain", "wrn")),
    "imagenet-resnet18",
)
TABLE3 = {
    "adam": (94.84, 91.08, 93.54, 76.88, 64.07, 74.81, 66.54),
    "adabound": (92.56, 91.35, 91.68, 71.43, 64.74, 71.64, 68.13),
    "radam": (93.85, 90.84, 94.16, 74.30, 63.99, 75.92, 67.62),
    "adamw": (94.95, 90.75, 95.95, 77.30, 63.40, 79.63, 67.93),
    "adabelief": (95.20, 92.25, 95.71, 77.02, 68.63, 77.93, 70.08),
    "sgd": (95.23, 92.13, 95.51, 78.24, 69.97, 78.95, 70.23),
    "lookahead": (95.27, 92.38, 95.73, 78.34, 70.20, 79.54, 70.30),
    "slrla": (95.47, 92.63, 96.08, 78.58, 70.63, 79.85, 70.47),
}


def _id_of(text: str) -> str:
    return text.lower().replace(" ", "-")


def on_each(
    tasks: tuple[str, ...], text: str, source: str, method: str, *rivals: str, **where: Any
) -> tuple[Claim, ...]:
    """A claim per column, so that those that were run get their verdict."""
    return tuple(
        Claim(
            f"{text}: {task}",
            source,
            beats(method, rivals, "accuracy", task=task, **where),
            id=_id_of(text),
        )
        for task in tasks
    )


slrla = Experiment(
    "slrla",
    "Poster Table 3: SLRLA against other optimizers",
    COLUMNS,
    (*TABLE3, "slrla-code", "lookahead-matched"),
    scales={
        "medium": {
            "methods": ("sgd", "lookahead", "slrla"),
            "claims": (
                *on_each(COLUMNS, "Lookahead beats SGD", "poster", "lookahead", "sgd"),
                *on_each(
                    COLUMNS, "SLRLA beats SGD and Lookahead", "poster", "slrla", "sgd", "lookahead"
                ),
            ),
        },
        "small": {"skipped": tuple(task for task in COLUMNS if task not in RESNETS)},
        "smoke": {"seeds": 1},
    },
    tables=(Table("accuracy", ("method",), ("task",), versus={"method": "slrla"}, complete=True),),
    published=tuple(
        cell
        for method, row in (TABLE3 | {"slrla-code": TABLE3["slrla"]}).items()
        for cell in published("accuracy", "task", COLUMNS, row, method=method)
    ),
    claims=(
        *on_each(COLUMNS, "SLRLA beats the seven others", "poster", "slrla", *list(TABLE3)[:-1]),
        *on_each(RESNETS, "The code's SLRLA beats Lookahead", "poster", "slrla-code", "lookahead"),
        *on_each(
            RESNETS,
            "The code's SLRLA beats Lookahead at the matching lower rate",
            "ours",
            "slrla-code",
            "lookahead-matched",
        ),
    ),
    notes=(
        "SGD and Lookahead are stagewise. The poster's SLRLA row stands beside both anchors, since "
        "the poster describes one and the authors' code has the other.",
        "The poster quotes its ResNet18 baselines from other papers. The names of its first five "
        "rows are inferred from their numbers, and their settings are ours.",
        "With the poster's anchor, beta is 0.001, except that ResNet18 on CIFAR-100 has 0.01 at "
        "the scales other than medium. It was tuned only for ResNet18, with one seed: at small "
        "scale on both CIFARs, and at medium scale on CIFAR-100. That last tuning was decided on "
        "after 0.01 had ended behind Lookahead there, and the cell was then run again by itself.",
        "At medium scale the plain VGG has a narrower head than the poster's, and most of its "
        "layers start as the identity.",
    ),
    recipe_assumed=True,
    results=tuple(
        Result(POSTER, "Table 3", _id_of(text), text)
        for text in (
            "Lookahead beats SGD",
            "SLRLA beats SGD and Lookahead",
            "SLRLA beats the seven others",
        )
    ),
)

ALPHA = "lookahead.alpha"
ALPHAS = (0.2, 0.5, 0.8, 1.0)
USUAL = {ALPHA: 0.8}
RESNET_TABLE = {  # the means on CIFAR-10 and CIFAR-100, then the standard deviations
    "sgd-own-lr": ((95.23, 78.24), (0.19, 0.18)),
    "polyak": ((95.26, 77.99), (0.04, 0.42)),
    "adamw": ((94.84, 76.88), (0.16, 0.39)),
    "lookahead": ((95.27, 78.34), (0.06, 0.05)),
}


def resnet_row(method: str) -> tuple[Published, ...]:
    where = {"method": method} | (USUAL if method == "lookahead" else {})
    rows = zip(("accuracy", "accuracy_sd"), RESNET_TABLE[method], strict=True)
    return tuple(
        c for metric, row in rows for c in published(metric, "task", RESNETS, row, **where)
    )


def best_alpha_is_below_1(task: str) -> Claim:
    *lower, one = ({"method": "lookahead", "task": task, ALPHA: alpha} for alpha in ALPHAS)
    comparisons = tuple(Beats(place, one, "accuracy") for place in lower)
    return Claim(
        f"The best alpha is below 1: {task}", "poster", comparisons, needs_all=False, id="alpha"
    )


lookahead = Experiment(
    "lookahead",
    "Poster: Lookahead with ResNet18, and its step size alpha",
    RESNETS,
    tuple(RESNET_TABLE),
    {ALPHA: ALPHAS},
    settings={"adamw.lr": 3e-4, "adamw.weight_decay": 1.0},
    scales={"smoke": {"seeds": 1}},
    tables=(
        Table(
            "accuracy",
            ("method",),
            ("task",),
            USUAL,
            {"method": "lookahead"},
            spread=True,
            complete=True,
        ),
        Table("accuracy", (ALPHA,), ("task",), {"method": "lookahead"}, {ALPHA: 1.0}, spread=True),
    ),
    figures=(
        Figure(
            "lines",
            "accuracy",
            ALPHA,
            columns="task",
            where={"method": "lookahead"},
            versus={ALPHA: 1.0},
        ),
    ),
    published=tuple(cell for method in RESNET_TABLE for cell in resnet_row(method)),
    claims=(
        *on_each(
            RESNETS,
            "Lookahead beats the others",
            "poster",
            "lookahead",
            *list(RESNET_TABLE)[:-1],
            **USUAL,
        ),
        *map(best_alpha_is_below_1, RESNETS),
    ),
    notes=(
        "SGD has a learning rate of 0.05 and Lookahead's inner SGD 0.1, so alpha = 1 is SGD at "
        "0.1. The row that the poster calls Adam is AdamW here, at 3e-4 with a decay of 1.",
    ),
    recipe_assumed=True,
    results=(
        Result(
            POSTER, "ResNet18", _id_of("Lookahead beats the others"), "Lookahead beats the others"
        ),
        Result(POSTER, "Step size", "alpha", "The best alpha is below 1"),
    ),
)

PERPLEXITIES = ("train_perplexity", "validation_perplexity", "perplexity")
LSTM_TABLE = {
    "sgd": (43.62, 66.0, 63.90),
    "lookahead": (35.02, 65.10, 63.04),
    "adam": (33.54, 61.64, 59.33),
    "lookahead-adam": (31.92, 60.28, 57.72),
    "polyak": (None, 61.18, 58.79),
}


def lstm_rates(adam: float, polyak: float) -> dict[str, Any]:
    rates = {"adam": adam, "lookahead-adam": adam, "polyak": polyak}
    decays = {f"{method}.weight_decay": 1.2e-6 for method in rates}
    return {"settings": {f"{method}.lr": lr for method, lr in rates.items()} | decays}


ptb = Experiment(
    "ptb",
    "Poster: Lookahead with an LSTM on the Penn Treebank",
    ("ptb",),
    tuple(LSTM_TABLE),
    scales={
        "paper": lstm_rates(1e-3, 30),
        "small": lstm_rates(1e-2, 20),
        "smoke": lstm_rates(1e-2, 3) | {"seeds": 2},
    },
    tables=(
        Table("perplexity", versus={"method": "lookahead-adam"}, spread=True),
        *(Table(metric, spread=True) for metric in PERPLEXITIES[1::-1]),
    ),
    published=tuple(
        Published({"method": method}, metric, value)
        for method, row in LSTM_TABLE.items()
        for metric, value in zip(PERPLEXITIES, row, strict=True)
        if value
    ),
    claims=(
        Claim(
            "Lookahead improves SGD", "poster", beats("lookahead", ["sgd"], "perplexity"), id="main"
        ),
        Claim(
            "Lookahead improves Adam",
            "poster",
            beats("lookahead-adam", ["adam"], "perplexity"),
            id="main",
        ),
        Claim(
            "Lookahead with Adam beats Polyak",
            "poster",
            beats("lookahead-adam", ["polyak"], "perplexity"),
        ),
    ),
    notes=(
        "The winning learning rates, k and alpha are not published; these are ours. At small scale "
        "the vocabulary is a fifth of the usual one, so perplexities are not comparable with the "
        "poster's.",
    ),
    recipe_assumed=True,
    results=(Result(POSTER, "LSTM", "main", "Lookahead improves SGD and Adam"),),
)

EXPERIMENTS = (slrla, lookahead, ptb)
