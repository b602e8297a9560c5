"""Trains the demo's LeNet on Fashion-MNIST and writes the files of this folder.

Needs Debian's dataset-fashion-mnist and the packages in tools/bench/requirements.txt.
"""

import gzip
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
EPOCHS = 8
BATCH = 64
PICTURE = 0  # The test set's first picture, an ankle boot.


def read_split(prefix: str) -> tuple[torch.Tensor, torch.Tensor]:
    pixels = gzip.decompress((DATA / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATA / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    classes = np.frombuffer(labels, np.uint8, offset=8)
    return torch.tensor(images) / 255, torch.tensor(classes).long()


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(400, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, 10),
    )


def train(model: nn.Module) -> None:
    images, labels = read_split("train")
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(
                nn.functional.cross_entropy(model(images[batch]), labels[batch])
            )
            optimizer.step()
        schedule.step()


def main() -> None:
    torch.manual_seed(0)
    model = lenet()
    train(model)

    images, labels = read_split("t10k")
    path = HERE / "lenet.onnx"
    torch.onnx.export(
        nn.Sequential(*model.children(), nn.Softmax(dim=1)).eval(),
        (images[:1],),
        path,
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )

    (scores,) = onnxruntime.InferenceSession(path).run(None, {"image": images.numpy()})
    print(f"test accuracy: {(scores.argmax(1) == labels.numpy()).mean():.1%}")
    Image.fromarray((images[PICTURE, 0] * 255).round().byte().numpy()).save(HERE / "boot.png")
    np.save(HERE / "boot-expected.npy", scores[PICTURE : PICTURE + 1])


if __name__ == "__main__":
    main()
