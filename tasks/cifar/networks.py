"""Convolutional networks for 32 x 32 images."""

from torch import Tensor, nn

VGG16_GROUPS = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))  # multiple of the width, convolutions


def normalised_convolution(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    """A convolution with "same" padding, and its BatchNorm."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """ResNet's basic block: two convolutions and a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *normalised_convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *normalised_convolution(outputs, outputs, 3, 1),
        )
        reshaped = stride > 1 or inputs != outputs
        shortcut = normalised_convolution(inputs, outputs, 1, stride) if reshaped else []
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, images: Tensor) -> Tensor:
        return (self.residual(images) + self.shortcut(images)).relu_()


def resnet(
    blocks: int, width: int, classes: int, stem_stride: int = 1, halving: bool = False
) -> nn.Module:
    """SeWA, appendix B.2. The second to fourth blocks each halve the image and double the width.

    With `halving`, the later ones halve it too.
    """
    widths = [width * 2 ** min(block, 3) for block in range(blocks)]
    return _residual_network(widths, classes, stem_stride, halving)


def vgg16(
    width: int, classes: int, dropout: float, stem_stride: int = 1, normalise: bool = True
) -> nn.Module:
    """VGG16 with a narrow head and, by default, BatchNorm, as in the TWA paper."""
    layers = [*_vgg_features(width, stem_stride, normalise), nn.Flatten()]
    channels = 8 * width
    for _ in range(2):
        layers += [nn.Dropout(dropout), nn.Linear(channels, channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(channels, classes))


def resnet18(width: int, classes: int, stem_stride: int = 1) -> nn.Module:
    """ResNet18 in its CIFAR form: a 3 x 3 stem and no max-pool."""
    widths = [width * 2 ** (block // 2) for block in range(8)]
    return _residual_network(widths, classes, stem_stride)


def plain_vgg16(width: int, classes: int, dropout: float, stem_stride: int = 1) -> nn.Module:
    """The ImageNet layout without BatchNorm, as in SLRLA's code."""
    channels = 8 * width
    hidden = 64 * width
    layers = _vgg_features(width, stem_stride, normalise=False)
    layers += [nn.AdaptiveAvgPool2d(7), nn.Flatten()]
    linears = [
        nn.Linear(49 * channels, hidden),
        nn.Linear(hidden, hidden),
        nn.Linear(hidden, classes),
    ]
    for linear in linears:
        nn.init.normal_(linear.weight, std=0.01 * (64 / width) ** 0.5)
        nn.init.zeros_(linear.bias)
    for linear in linears[:-1]:
        layers += [linear, nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return nn.Sequential(*layers, linears[-1])


def started_as_identity(network: nn.Module) -> nn.Module:
    """Layers that keep the width pass their input on at first, so depth doesn't delay learning."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == layer.out_channels:
            nn.init.dirac_(layer.weight)
        elif isinstance(layer, nn.Linear) and layer.in_features == layer.out_features:
            nn.init.eye_(layer.weight)
    return network


class PreActivationBlock(nn.Module):
    """A wide ResNet's block, with BatchNorm and ReLU before each convolution."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            *normalised_convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        )
        reshaped = stride > 1 or inputs != outputs
        self.projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if reshaped else None

    def forward(self, images: Tensor) -> Tensor:
        active = self.activation(images)
        return self.residual(active) + (self.projection(active) if self.projection else images)


def wide_resnet16(width: int, classes: int, stem_stride: int = 1) -> nn.Module:
    """Three groups of two blocks. WRN-16-10 has a width of 160."""
    channels = min(16, width)
    layers: list[nn.Module] = [nn.Conv2d(3, channels, 3, stem_stride, 1, bias=False)]
    for multiple, stride in ((1, 1), (1, 1), (2, 2), (2, 1), (4, 2), (4, 1)):
        layers.append(PreActivationBlock(channels, multiple * width, stride))
        channels = multiple * width
    layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *_pooled_head(channels, classes))


def _residual_network(
    widths: list[int], classes: int, stem_stride: int, halving: bool = False
) -> nn.Module:
    layers = [*normalised_convolution(3, widths[0], 3, stem_stride), nn.ReLU(inplace=True)]
    inputs = widths[0]
    for position, outputs in enumerate(widths):
        halves = inputs != outputs or (halving and position > 0)
        layers.append(Block(inputs, outputs, stride=2 if halves else 1))
        inputs = outputs
    return nn.Sequential(*layers, *_pooled_head(widths[-1], classes))


def _pooled_head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def _vgg_features(width: int, stem_stride: int, normalise: bool) -> list[nn.Module]:
    layers = []
    channels = 3
    for multiple, count in VGG16_GROUPS:
        for _ in range(count):
            stride = 1 if layers else stem_stride
            convolution = nn.Conv2d(channels, multiple * width, 3, stride, padding=1)
            channels = multiple * width
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            nn.init.zeros_(convolution.get_parameter("bias"))
            layers.append(convolution)
            if normalise:
                layers.append(nn.BatchNorm2d(channels))
            layers.append(nn.ReLU(inplace=True))
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
    return layers
