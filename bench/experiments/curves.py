"""SeWA Figures 3 to 7: accuracy along training, window by window."""

from dataclasses import replace
from typing import Any

from ..spec.claims import Beats, Claim, GainsMore, Smoother, Sooner, all_beat, beats, within
from ..spec.experiment import ALL, Experiment, Figure, Table

METHODS = ("sgd", "swa", "ema", "lawa", "random", "sewa")
RIVALS = ("sgd", "lawa", "random")  # the paper's; SWA and EMA are ours
AVERAGES = ("lawa", "random", "sewa")
KS = (10, 20, 50)
ONE_K = {"K": KS[1:2]}
SEWA = {"method": "sewa"}
WINDOWS = {"window": ALL}
NOTE = (
    "The paper's figure has no numbers to compare with. Claims are judged on the mean over all "
    "windows and all K. SWA and EMA are additions; before its last quarter, SWA is SGD."
)
ITERATIONS_NOTE = (
    "At medium scale SeWA has one K, and so few iterations that all windows together see fewer "
    "examples than training does. `make iterations` compares that with ten times as many."
)
BATCHNORM_NOTE = (
    "All methods, SGD included, have their BatchNorm statistics recomputed. SGD (own BN) keeps "
    "those that training left."
)


def windows(paper: int, small: int, *, medium: int = 10, **small_settings: int) -> dict[str, Any]:
    return {
        "paper": {"settings": {"windows": paper}},
        "medium": {"settings": {"windows": medium, "spacing": 500}, "grid": ONE_K, "seeds": 5},
        "small": {"settings": {"windows": small, **small_settings}},
        "smoke": {"settings": {"windows": 2, "spacing": 10}, "seeds": 2},
    }


def best(source: str) -> tuple[Claim, ...]:
    return (
        Claim(
            "SeWA beats SGD, LAWA and Random", source, beats("sewa", RIVALS, "accuracy", **WINDOWS)
        ),
        Claim(
            "LAWA and Random beat SGD", source, all_beat(RIVALS[1:], "sgd", "accuracy", **WINDOWS)
        ),
    )


def against_sgd(kind: type[Sooner | Smoother], **where: Any) -> tuple[Sooner | Smoother, ...]:
    """At the middle K: a mean over K would smooth the averages' curves, and not SGD's."""
    place = {"K": KS[1], **where}
    return tuple(
        kind({"method": m, **place}, {"method": "sgd", **place}, "accuracy") for m in AVERAGES
    )


def by_size(
    base: Experiment, name: str, title: str, axis: str, source: str, *more: Claim
) -> Experiment:
    sizes = (1, 3, 5)
    medium = {**base.scales["medium"], "grid": {axis: sizes, **ONE_K}, "seeds": 3}
    everywhere = tuple(
        one
        for size in sizes
        for one in beats("sewa", RIVALS, "accuracy", **WINDOWS, **{axis: size})
    )
    gains = tuple(
        one
        for size in sizes
        for one in all_beat(RIVALS[1:], "sgd", "accuracy", **WINDOWS, **{axis: size})
    )
    return replace(
        base,
        name=name,
        title=title,
        grid={axis: sizes, "K": KS},
        scales={**base.scales, "medium": medium},
        tables=(Table("accuracy", (axis, "K"), where=WINDOWS, versus=SEWA),),
        figures=(Figure("lines", "accuracy", rows=axis, columns="K"),),
        claims=(
            Claim("SeWA beats SGD, LAWA and Random at every depth", source, everywhere),
            Claim("LAWA and Random beat SGD at every depth", source, gains),
            *more,
        ),
    )


figure3 = Experiment(
    "figure3",
    "SeWA Figure 3: CIFAR-100, a ResNet of 3 blocks",
    ("cifar100-resnet",),
    ("sgd-own-bn", *METHODS),
    {"K": KS},
    scales=windows(30, 3, steps=4800, spacing=1600),
    tables=(
        Table("accuracy", ("K",), where=WINDOWS, versus=SEWA),
        Table("accuracy", ("K", "window")),
    ),
    figures=(Figure("lines", "accuracy", columns="K"),),
    claims=(
        *best("5.2"),
        Claim("Averaging converges faster than SGD", "5.2", against_sgd(Sooner)),
        Claim(
            "Recomputing BatchNorm alone improves SGD",
            "ours",
            (Beats({"method": "sgd", **WINDOWS}, {"method": "sgd-own-bn", **WINDOWS}, "accuracy"),),
        ),
    ),
    notes=(NOTE, BATCHNORM_NOTE, ITERATIONS_NOTE),
    recipe_assumed=True,
)

figure4 = replace(
    figure3,
    name="figure4",
    title="SeWA Figure 4: AG News, a transformer of 2 layers",
    tasks=("agnews",),
    methods=METHODS,
    scales=windows(50, 3, medium=12, spacing=200),
    claims=(*best("5.3"), Claim("Averaging steadies the curve", "5.3", against_sgd(Smoother))),
    notes=(NOTE, ITERATIONS_NOTE, "At medium scale the network and the recipe are an author's."),
)

DEEPER = tuple(
    GainsMore(
        {**WINDOWS, "method": m, "blocks": 5}, {**WINDOWS, "method": m, "blocks": 1}, "accuracy"
    )
    for m in AVERAGES
)
figure5 = by_size(
    figure3,
    "figure5",
    "SeWA Figure 5: CIFAR-100, 1, 3 and 5 blocks",
    "blocks",
    "B.2",
    Claim("The gain over SGD is larger with 5 blocks than with 1", "B.2", DEEPER),
)
figure7 = by_size(
    figure4,
    "figure7",
    "SeWA Figure 7: AG News, 1, 3 and 5 layers",
    "layers",
    "B.4",
    Claim("Averaging steadies the curve of 5 layers", "B.4", against_sgd(Smoother, layers=5)),
)

figure6 = Experiment(
    "figure6",
    "SeWA Figure 6: ImageNet, a vision transformer, K = 3 of k = 5 epochs",
    ("imagenet-vit",),
    METHODS,
    scales={
        "paper": {"settings": {"windows": 18}},
        "medium": {"settings": {"windows": 10, "spacing": 35}},  # an epoch
        "small": {"settings": {"windows": 3}},
        "smoke": {"settings": {"windows": 2}, "seeds": 2},
    },
    tables=(Table("accuracy", ("window",), versus=SEWA),),
    figures=(Figure("lines", "accuracy"),),
    claims=best("B.3"),
    notes=(
        NOTE,
        "At small scale, a ViT of three narrow blocks learns ten classes at 48 pixels. At medium "
        "scale, DINOv2-small is fine-tuned on them at 70 pixels.",
    ),
    recipe_assumed=True,
)

USUAL, TENFOLD = ({"method": "sewa", "max_iteration": count} for count in (200, 2000))
iterations = Experiment(
    "iterations",
    "SeWA with ten times the iterations, on the runs of Figures 3 and 4",
    (*figure3.tasks, *figure4.tasks),
    ("sewa",),
    {"max_iteration": (USUAL["max_iteration"], TENFOLD["max_iteration"])},
    default_scale="medium",
    scales={"smoke": {"grid": {"max_iteration": (2, 20)}, "seeds": 2}},
    tables=(
        Table(
            "accuracy", columns=("max_iteration",), versus={"max_iteration": USUAL["max_iteration"]}
        ),
    ),
    claims=(
        Claim(
            "Ten times the iterations change the accuracy by less than 1% of itself",
            "ours",
            tuple(
                within(0.01, TENFOLD | {"task": task}, USUAL | {"task": task}, "accuracy")
                for task in (*figure3.tasks, *figure4.tasks)
            ),
        ),
    ),
)

EXPERIMENTS = (figure3, figure4, figure5, figure6, figure7, iterations)
