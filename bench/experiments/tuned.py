"""Settings that the papers leave open, each the best on validation data.

`make tuning` picks those of a task, and `make tuning-medium` those of a "task/medium".
"""

TUNED: dict[str, dict[str, float]] = {
    "hopper-medium": {"slrla.beta": 0.0001, "twa.lr": 0.2},
    "hopper-medium-expert": {"slrla.beta": 1e-05, "twa.lr": 0.2},
    "walker2d-medium": {"slrla.beta": 0.0001, "twa.lr": 0.2},
    "walker2d-medium-expert": {"slrla.beta": 1e-06, "twa.lr": 0.2},
    "halfcheetah-medium": {"slrla.beta": 0.0001, "twa.lr": 0.2},
    "halfcheetah-medium-expert": {"slrla.beta": 1e-06, "twa.lr": 0.2},
    "cifar100-resnet": {"slrla.beta": 1e-06, "twa.lr": 0.2},
    "cifar100-resnet18": {"slrla.beta": 0.01, "twa.lr": 0.02},
    "cifar100-resnet18/medium": {"slrla.beta": 0.001},
    "cifar10-vgg": {"twa.lr": 0.0002},
    "cifar10-vgg/medium": {"twa.lr": 0.2},
    "cifar10-resnet18": {"slrla.beta": 0.001, "twa.lr": 0.002},
    "imagenet-vit": {"slrla.beta": 0.0001, "twa.lr": 0.2},
    "imagenet-vit/medium": {"twa.lr": 0.002},
    "agnews": {"slrla.beta": 1e-06, "twa.lr": 0.002},
    "nyuv2": {"slrla.beta": 1e-06, "twa.lr": 0.02},
    "ptb": {"slrla.beta": 1e-06, "twa.lr": 2.0},
}

# Fixed with the trial. It is near the best of `make tuning-sewa`.
TUNED_SEWA = {"t": 0.3, "lr": 0.01}


def tuned_settings(task: str, scale: str) -> dict[str, float]:
    """A task's tuned settings. Those that were tuned at this very scale take precedence."""
    return TUNED.get(task, {}) | TUNED.get(f"{task}/{scale}", {})
