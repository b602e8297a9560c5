"""PyTorch's twins of tests/support/architectures.cpp: the same layers, with other weights."""

import torch
from torch import nn

WIDTH = 384


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, body: list[nn.Module], shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x))


class Vit(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 16, 16)
        self.first = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.randn(197, WIDTH))
        self.layers = nn.Sequential(*encoder(12, 6, norm_first=True), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first.expand(len(x), 1, WIDTH), tokens], 1)
        tokens = tokens + self.positions[: tokens.shape[1]]
        return self.head(self.layers(tokens)[:, 0])


def encoder(layers: int, heads: int, norm_first: bool) -> list[nn.Module]:
    options = {"activation": "gelu", "batch_first": True, "norm_first": norm_first}
    return [nn.TransformerEncoderLayer(WIDTH, heads, 4 * WIDTH, **options) for _ in range(layers)]


def conv(inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups)


def classifier(inputs: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]


def lenet() -> list[nn.Module]:
    relu, pool = nn.ReLU(True), nn.MaxPool2d(2)
    features = [conv(1, 6, 5), relu, pool, nn.Conv2d(6, 16, 5), relu, pool, nn.Flatten()]
    dense = [nn.Linear(400, 120), relu, nn.Linear(120, 84), relu, nn.Linear(84, 10)]
    return [*features, *dense, nn.Softmax(1)]


def resnet50() -> list[nn.Module]:
    relu = nn.ReLU(True)
    layers, inputs = [conv(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            body = [conv(inputs, width, 1), relu, conv(width, width, 3, stride), relu]
            shortcut = conv(inputs, 4 * width, 1, stride) if block == 0 else None
            layers += [Residual([*body, conv(width, 4 * width, 1)], shortcut), relu]
            inputs = 4 * width
    return layers + classifier(inputs)


def mobilenet() -> list[nn.Module]:
    relu6 = nn.ReLU6(True)
    layers, inputs = [conv(3, 32, 3, 2), relu6], 32
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            hidden = inputs if outputs == 16 else 6 * inputs
            body = [] if hidden == inputs else [conv(inputs, hidden, 1), relu6]
            body += [conv(hidden, hidden, 3, 1 if block else stride, hidden), relu6]
            body += [conv(hidden, outputs, 1)]
            layers += [Residual(body)] if block else body
            inputs = outputs
    return [*layers, conv(inputs, 1280, 1), relu6, *classifier(1280)]


def network_named(name: str) -> nn.Module:
    if name == "MiniLM":
        layers = [nn.Embedding(30522, WIDTH), nn.LayerNorm(WIDTH), *encoder(6, 12, False)]
        return nn.Sequential(*layers)
    if name == "ViT":
        return Vit()
    return nn.Sequential(*{"LeNet": lenet, "ResNet50": resnet50, "MobileNetV2": mobilenet}[name]())


def example_input(name: str, batch: int, small: bool) -> torch.Tensor:
    if name == "LeNet":
        return torch.rand(batch, 1, 28, 28)
    if name == "MiniLM":
        return torch.randint(30522, (batch, 9 if small else 128))
    small_side, full_side = (64, 640) if name == "YOLO" else (32, 224)
    side = small_side if small else full_side
    return torch.rand(batch, 3, side, side)
