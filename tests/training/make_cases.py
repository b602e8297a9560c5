"""Writes the models of this folder, and what PyTorch makes of their weights in two steps.

Needs the packages in tools/bench/requirements.txt. A file of answers is an ONNX model that has only
initializers: "x", "targets", and the weights for each optimiser.
"""

import copy
from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 6, 3, padding=1, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(6, 6, 3, padding=1, groups=6, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU6(),
        nn.ConvTranspose2d(6, 4, 3, 2, groups=2),
        nn.SiLU(),
        nn.Conv2d(4, 8, 4, 2, dilation=2, groups=2),
        nn.Hardswish(),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.Conv2d(8, 8, 1, 2),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 3),
    )


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 8)
        self.places = nn.Parameter(torch.randn(5, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        hidden = self.layer(self.words(x) + self.places)
        return self.head(hidden[:, 0] + hidden.mean(1))


class Picked(nn.Module):
    """Each example's first number says whose weights and biases it gets."""

    def __init__(self):
        super().__init__()
        sizes = [(4, 6), (6, 5), (5, 2)]
        self.weights = nn.ParameterList(torch.randn(3, *size) / 2 for size in sizes)
        self.biases = nn.ParameterList(torch.randn(3, size[1]) for size in sizes)

    def forward(self, x):
        index, hidden = x[:, 0].long(), x[:, 1:]
        for weights, biases in zip(self.weights, self.biases, strict=True):
            hidden = torch.tanh((hidden[:, None] @ weights[index])[:, 0] + biases[index])
        return hidden


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 5, batch_first=True)
        self.head = nn.Linear(5, 3)

    def forward(self, x):
        steps, (_, cell) = self.lstm(x)
        return self.head(self.gru(steps)[1][0]) + cell[1, :, :3]


def write(name, network, x, targets):
    # This moves batch norm's statistics by one step, in the network and in the file alike.
    torch.onnx.export(
        network,
        (x,),
        HERE / f"{name}.onnx",
        input_names=["x"],
        dynamo=False,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.TRAINING,
    )
    loss = functional.mse_loss if targets.is_floating_point() else functional.cross_entropy
    tensors = {"x": x, "targets": targets}
    for way, settings in {"sgd": {}, "momentum": {"momentum": 0.9}, "adam": {}}.items():
        trained = copy.deepcopy(network)
        kind = torch.optim.Adam if way == "adam" else torch.optim.SGD
        optimizer = kind(trained.parameters(), lr=0.1, **settings)
        for _ in range(2):
            optimizer.zero_grad()
            loss(trained(x), targets).backward()
            optimizer.step()
        tensors |= {f"{way} {key}": value for key, value in trained.state_dict().items()}
    arrays = [onnx.numpy_helper.from_array(value.numpy(), key) for key, value in tensors.items()]
    graph = onnx.helper.make_graph([], "answers", [], [], arrays)
    onnx.save(onnx.helper.make_model(graph), HERE / f"{name}-answers.onnx")


torch.manual_seed(0)
classes = torch.tensor([0, 2, 1, 2])
write("convolutional", convolutional(), torch.randn(4, 2, 12, 12), classes)
write("encoder", Encoder(), torch.randint(7, (4, 5)), classes)
indices = torch.tensor([[2.0], [0], [2], [2], [0]])
write("picked", Picked(), torch.cat([indices, torch.randn(5, 4)], 1), torch.randn(5, 2))
write("recurrent", Recurrent(), torch.randn(4, 6, 3), classes)
