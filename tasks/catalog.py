"""The built-in tasks. A task's libraries are imported only when it runs."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """A built-in task: where its class is, and the settings that its name fixes."""

    reference: str  # module:class, within this package
    summary: str
    settings: dict[str, Any] = field(default_factory=dict)
    default_scale: str = "small"


D4RL_TASKS = {
    f"{robot}-{level}": Entry(
        reference="d4rl.task:BehaviourCloning",
        summary=f"behaviour cloning in MuJoCo: {robot}, {level} data",
        settings={"robot": robot, "level": level},
        default_scale="paper",
    )
    for robot in ("hopper", "walker2d", "halfcheetah")
    for level in ("medium", "medium-expert")
}

CIFAR_TASKS = {
    f"cifar{classes}-{name}": Entry(
        reference=f"cifar.task:{kind}",
        summary=f"CIFAR-{classes} with {summary}",
        settings={"classes": classes},
    )
    for classes in (100, 10)
    for name, kind, summary in (
        ("resnet", "CifarResNet", "the SeWA paper's ResNet (blocks = 1, 3 or 5)"),
        ("vgg", "CifarVGG", "VGG16 with BatchNorm"),
        ("resnet18", "CifarResNet18", "ResNet18, in the poster's stagewise recipe"),
        ("vgg-plain", "CifarPlainVGG", "VGG16 without BatchNorm, in the poster's recipe"),
        ("wrn", "CifarWideResNet", "WRN-16-10, in the poster's recipe"),
    )
}

TASKS = {
    **D4RL_TASKS,
    **CIFAR_TASKS,
    "imagenet-vit": Entry("imagenet.task:ImageNetViT", "ImageNet with a vision transformer"),
    "imagenet-resnet18": Entry("imagenet.task:ImageNetResNet", "ImageNet with ResNet18"),
    "agnews": Entry("agnews.task:News", "AG News with a transformer (layers = 1, 2, 3 or 5)"),
    "nyuv2": Entry("nyuv2.task:Depth", "NYUv2 depth with a vision transformer"),
    "ptb": Entry("ptb.task:Treebank", "Penn Treebank with a weight-dropped LSTM"),
    "gpt": Entry("gpt.task:LanguageModel", "any text with a small GPT, for one pass"),
    "twins-convex": Entry("twins.task:ConvexTwins", "stability of logistic regression"),
    "twins-network": Entry("twins.task:NetworkTwins", "stability of a small network"),
}
