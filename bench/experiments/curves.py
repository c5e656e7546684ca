"""SeWA Figures 3 to 7: accuracy along training, window by window."""

from dataclasses import replace
from typing import Any

from ..spec.claims import ALL, Beats, Claim, GainsMore, Smoother, Sooner, all_beat, beats, within
from ..spec.experiment import SEWA_PAPER, Experiment, Figure, Result, Table

METHODS = ("sgd", "swa", "ema", "lawa", "random", "sewa")
RIVALS = ("sgd", "lawa", "random")  # the paper's; SWA and EMA are ours
SIMPLE_AVERAGES = ("lawa", "random")
AVERAGES = ("lawa", "random", "sewa")
KS = (10, 20, 50)
MIDDLE_K = 20
ONE_K = {"K": (MIDDLE_K,)}
SEWA = {"method": "sewa"}
WINDOWS = {"window": ALL}
NOTE = (
    "The paper's figure has no numbers to compare with. Claims are judged on the mean over all "
    "windows and all K. SWA and EMA are additions; before its last quarter, SWA is SGD."
)
ITERATIONS_NOTE = (
    "At medium scale SeWA has so few iterations that, for each K, all windows together see fewer "
    "examples than training does. 'make iterations' compares that with ten times as many."
)
BATCHNORM_NOTE = (
    "All methods, SGD included, have their BatchNorm statistics recomputed. SGD (own BN) keeps "
    "those that training left."
)


def curve_scales(
    paper: dict[str, int], medium: dict[str, int], small: dict[str, int], medium_seeds: int
) -> dict[str, Any]:
    """The scales of an experiment that draws curves, from its settings at each."""
    return {
        "paper": {"settings": paper},
        "medium": {"settings": medium, "seeds": medium_seeds},
        "small": {"settings": small},
        "smoke": {"settings": {"windows": 2, "spacing": 10}, "seeds": 2},
    }


def ranking_claims(source: str) -> tuple[Claim, ...]:
    """That SeWA is best, and that the simple averages beat SGD, in the mean over all windows."""
    sewa_leads = beats("sewa", RIVALS, "accuracy", window=ALL)
    averaging_helps = all_beat(SIMPLE_AVERAGES, "sgd", "accuracy", window=ALL)
    return (
        Claim("SeWA beats SGD, LAWA and Random", source, sewa_leads, id="main"),
        Claim("LAWA and Random beat SGD", source, averaging_helps),
    )


def against_sgd(kind: type[Sooner | Smoother], **where: Any) -> tuple[Sooner | Smoother, ...]:
    """Each average's curve against SGD's, at one K: a mean over K would smooth theirs alone."""
    cell = {"K": MIDDLE_K, **where}
    sgd = {"method": "sgd", **cell}
    return tuple(kind({"method": method, **cell}, sgd, "accuracy") for method in AVERAGES)


def by_depth(
    base: Experiment, *, name: str, title: str, axis: str, source: str, extra_claim: Claim
) -> Experiment:
    """An experiment repeated with 1, 3 and 5 as the setting `axis`, the network's depth."""
    depths = (1, 3, 5)
    medium = {**base.scales["medium"], "grid": {axis: depths, **ONE_K}, "seeds": 3}
    sewa_leads = []
    averaging_helps = []
    for depth in depths:
        cell = {"window": ALL, axis: depth}
        sewa_leads += beats("sewa", RIVALS, "accuracy", **cell)
        averaging_helps += all_beat(SIMPLE_AVERAGES, "sgd", "accuracy", **cell)
    return replace(
        base,
        name=name,
        title=title,
        results=(Result(SEWA_PAPER, name.replace("figure", "Figure ")),),
        grid={axis: depths, "K": KS},
        scales={**base.scales, "medium": medium},
        tables=(Table("accuracy", rows=(axis, "K"), where=WINDOWS, versus=SEWA),),
        figures=(Figure("lines", "accuracy", rows=axis, columns="K", versus=SEWA),),
        claims=(
            Claim(
                "SeWA beats SGD, LAWA and Random at every depth",
                source,
                tuple(sewa_leads),
                id="main",
            ),
            Claim("LAWA and Random beat SGD at every depth", source, tuple(averaging_helps)),
            extra_claim,
        ),
    )


figure3 = Experiment(
    name="figure3",
    title="SeWA Figure 3: CIFAR-100, a ResNet of 3 blocks",
    tasks=("cifar100-resnet",),
    methods=("sgd-own-bn", *METHODS),
    grid={"K": KS},
    scales=curve_scales(
        paper={"windows": 30},
        medium={"windows": 10, "spacing": 500},
        small={"windows": 12, "steps": 4800, "spacing": 400},
        medium_seeds=3,
    ),
    tables=(
        Table("accuracy", rows=("K",), where=WINDOWS, versus=SEWA),
        Table("accuracy", rows=("K", "window")),
    ),
    figures=(Figure("lines", "accuracy", columns="K", versus=SEWA),),
    claims=(
        *ranking_claims("5.2"),
        Claim("Averaging converges faster than SGD", "5.2", against_sgd(Sooner)),
        Claim(
            "Recomputing BatchNorm alone improves SGD",
            "ours",
            (Beats({"method": "sgd", **WINDOWS}, {"method": "sgd-own-bn", **WINDOWS}, "accuracy"),),
        ),
    ),
    notes=(NOTE, BATCHNORM_NOTE, ITERATIONS_NOTE),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Figure 3"),),
)

figure4 = replace(
    figure3,
    name="figure4",
    title="SeWA Figure 4: AG News, a transformer of 2 layers",
    tasks=("agnews",),
    methods=METHODS,
    scales=curve_scales(
        paper={"windows": 50},
        medium={"windows": 12, "spacing": 500},
        small={"windows": 10, "spacing": 50},
        medium_seeds=5,
    ),
    claims=(
        *ranking_claims("5.3"),
        Claim("Averaging steadies the curve", "5.3", against_sgd(Smoother)),
    ),
    notes=(NOTE, ITERATIONS_NOTE, "At medium scale the network and the recipe are an author's."),
    results=(Result(SEWA_PAPER, "Figure 4"),),
)

DEEPER_GAINS_MORE = tuple(
    GainsMore(
        {**WINDOWS, "method": method, "blocks": 5},
        {**WINDOWS, "method": method, "blocks": 1},
        "accuracy",
    )
    for method in AVERAGES
)
figure5 = by_depth(
    figure3,
    name="figure5",
    title="SeWA Figure 5: CIFAR-100, 1, 3 and 5 blocks",
    axis="blocks",
    source="B.2",
    extra_claim=Claim(
        "The gain over SGD is larger with 5 blocks than with 1", "B.2", DEEPER_GAINS_MORE
    ),
)
figure7 = by_depth(
    figure4,
    name="figure7",
    title="SeWA Figure 7: AG News, 1, 3 and 5 layers",
    axis="layers",
    source="B.4",
    extra_claim=Claim(
        "Averaging steadies the curve of 5 layers", "B.4", against_sgd(Smoother, layers=5)
    ),
)

figure6 = Experiment(
    name="figure6",
    title="SeWA Figure 6: ImageNet, a vision transformer, K = 3 of k = 5 epochs",
    tasks=("imagenet-vit",),
    methods=METHODS,
    scales={
        "paper": {"settings": {"windows": 18}},
        "medium": {"settings": {"windows": 10, "spacing": 35}},  # an epoch
        "small": {"settings": {"windows": 10, "spacing": 35}},
        "smoke": {"settings": {"windows": 2}, "seeds": 2},
    },
    tables=(Table("accuracy", rows=("window",), versus=SEWA),),
    figures=(Figure("lines", "accuracy", versus=SEWA),),
    claims=ranking_claims("B.3"),
    notes=(
        NOTE,
        "At small scale, a ViT of three narrow blocks learns ten classes at 48 pixels. At medium "
        "scale, DINOv2-small is fine-tuned on them at 70 pixels.",
    ),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Figure 6"),),
)

USUAL = {"method": "sewa", "max_iteration": 200}
TENFOLD = {"method": "sewa", "max_iteration": 2000}
iterations = Experiment(
    name="iterations",
    title="SeWA with ten times the iterations, on CIFAR-100 and AG News",
    tasks=(*figure3.tasks, *figure4.tasks),
    methods=("sewa",),
    grid={"max_iteration": (USUAL["max_iteration"], TENFOLD["max_iteration"])},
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
