"""SeWA Tables 4, 5 and 12: VGG16 on CIFAR, and depth on NYUv2."""

from ..spec.claims import ALL, Claim, beats
from ..spec.experiment import (
    SEWA_PAPER,
    Experiment,
    Figure,
    Published,
    Result,
    Table,
    published,
)
from .curves import BATCHNORM_NOTE, SEWA

TABLE4_KS = (10, 20, 30, 40, 50)
TABLE4_SGD = 72.9
AFTER_THE_DROPS = {"settings": {"swa.start": 0.755}}
TABLE4_GAINS = {
    "swa": (-0.05, 0.03, 0.09, 0.12, 0.06),
    "lawa": (-0.01, 0.01, 0.01, 0.05, 0.04),
    "ema": (-0.10, 0.08, 0.06, 0.00, -0.20),
    "sewa": (0.26, 0.26, 0.41, 0.51, 0.49),
}

table4 = Experiment(
    "table4",
    "SeWA Table 4: CIFAR-100, VGG16",
    ("cifar100-vgg",),
    ("sgd-own-bn", "sgd", *TABLE4_GAINS),
    {"K": TABLE4_KS},
    scales={
        "paper": AFTER_THE_DROPS,
        "medium": AFTER_THE_DROPS,
        "small": {
            "settings": {"width": 16, "steps": 12_000, "k": 100, "stride": 60, "swa.start": 0.755}
        },
        "smoke": {"seeds": 2},
    },
    tables=(Table("accuracy", ("K",), versus=SEWA),),
    published=(
        Published({"method": "sgd"}, "accuracy", TABLE4_SGD),
        *(
            cell
            for method, gains in TABLE4_GAINS.items()
            for cell in published(
                "accuracy", "K", TABLE4_KS, [TABLE4_SGD + g for g in gains], method=method
            )
        ),
    ),
    claims=(
        Claim(
            "SeWA beats SGD, SWA, LAWA and EMA",
            "B.2.1",
            beats("sewa", ("sgd", "swa", "lawa", "ema"), "accuracy"),
            id="main",
        ),
    ),
    notes=("The paper prints gains over SGD's 72.9%; here they are added to it.", BATCHNORM_NOTE),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Table 4"),),
)

TABLE5 = {
    ("train_loss", "sgd"): (0.1668, 0.1343, 0.1237, 0.1235),
    ("train_loss", "sewa"): (0.1463, 0.1324, 0.1207, 0.1160),
    ("loss", "sgd"): (0.1970, 0.1719, 0.1683, 0.1680),
    ("loss", "sewa"): (0.1813, 0.1689, 0.1674, 0.1648),
}

table5 = Experiment(
    "table5",
    "SeWA Table 5: NYUv2 depth, a vision transformer",
    ("nyuv2",),
    ("sgd", "lawa", "sewa"),
    settings={"windows": 4},
    scales={
        "paper": {"settings": {"spacing": 2000}},
        # The paper's four reports have no counterparts among ten.
        "medium": {"settings": {"windows": 10, "spacing": 100}, "published": ()},
        "small": {"settings": {"windows": 10, "spacing": 50}, "published": ()},
        "smoke": {"seeds": 2},
    },
    tables=(
        Table("loss", ("method",), ("window",), versus=SEWA),
        *(
            Table(metric, ("method",), ("window",))
            for metric in ("train_loss", "rmse", "abs_rel", "delta1")
        ),
    ),
    figures=(Figure("lines", "loss"),),
    published=tuple(
        cell
        for (metric, method), row in TABLE5.items()
        for cell in published(metric, "window", range(1, 5), row, method=method)
    ),
    claims=(
        Claim(
            "SeWA lowers SGD's training loss",
            "B.5",
            beats("sewa", ["sgd"], "train_loss", window=ALL),
        ),
        Claim(
            "SeWA lowers SGD's validation loss",
            "B.5",
            beats("sewa", ["sgd"], "loss", window=ALL),
            id="main",
        ),
        Claim(
            "SeWA's validation loss is below LAWA's",
            "ours",
            beats("sewa", ["lawa"], "loss", window=ALL),
        ),
    ),
    notes=(
        "The paper doesn't name its loss, so its numbers and ours may be on different scales. Ours "
        "is the mean absolute error of log depth. Held-out loss is on the official validation "
        "split. LAWA is an addition.",
        "The paper reports at steps 2,300, 4,300, 6,300 and 8,300. At the last, its validation "
        f"loss is {TABLE5['loss', 'sgd'][-1]:.4f} for SGD and {TABLE5['loss', 'sewa'][-1]:.4f} "
        "for SeWA.",
        "At medium scale, a pretrained DINOv2-small is fine-tuned at 70 x 98 pixels.",
    ),
    recipe_assumed=True,
    results=(Result(SEWA_PAPER, "Table 5"),),
)

TABLE12_KS = (10, 20, 30)
ON_THE_PAPERS_POOL = (
    Claim("SeWA beats TWA", "B.7", beats("sewa", ["twa"], "accuracy", k=100), id="main"),
)

table12 = Experiment(
    "table12",
    "SeWA Table 12: CIFAR-10, VGG16, against TWA",
    ("cifar10-vgg",),
    ("sgd-own-bn", "sgd", "all", "twa", "twa-layer", "sewa"),
    {"k": (100, 140), "K": TABLE12_KS},
    settings={"schedule": "swa", "drops": (), "weight_decay": 5e-4},
    scales={
        "paper": {"settings": {"steps": 300 * 371, "twa.lr": 2.0}, "claims": ON_THE_PAPERS_POOL},
        "medium": {"settings": {"steps": 300 * 20, "stride": 20}, "claims": ON_THE_PAPERS_POOL},
        "small": {"grid": {"k": (50,), "K": TABLE12_KS}, "settings": {"steps": 1500, "stride": 14}},
        "smoke": {"grid": {"k": (40,), "K": TABLE12_KS}, "seeds": 2},
    },
    tables=(Table("accuracy", ("k", "K"), versus=SEWA, spread=True),),
    published=(
        Published({"method": "twa"}, "accuracy", 94.16),
        Published({"method": "twa"}, "accuracy_sd", 0.14),
        *published("accuracy", "K", TABLE12_KS, (94.26, 94.30, 94.28), method="sewa"),
        *published("accuracy_sd", "K", TABLE12_KS, (0.02, 0.02, 0.05), method="sewa"),
    ),
    claims=(Claim("SeWA beats TWA", "B.7", beats("sewa", ["twa"], "accuracy"), id="main"),),
    notes=(
        "Training follows SWA's schedule, so All k is the classic SWA, which the paper omits. "
        "The paper's pool has 100 epochs, and the claim is judged there. TWA's own script has 140.",
        "Below paper scale, TWA's rate is tuned on validation data at the scale that is shown. In "
        "the committed records, TWA comes from training the same seeds again. Rounding differs "
        "between CPUs, which may loosen its pairing with the other methods.",
        BATCHNORM_NOTE,
    ),
    results=(Result(SEWA_PAPER, "Table 12"),),
)

EXPERIMENTS = (table4, table5, table12)
