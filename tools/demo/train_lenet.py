"""From a PyTorch network to a trained model: makes the demo's files with `stepdown train`.

It needs Debian's dataset-fashion-mnist, and the packages in tools/bench/requirements.txt.
"""

import gzip
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")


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


def export_for_training(network: nn.Module, example: torch.Tensor, path: Path) -> None:
    """Batch norm and dropout stay in training mode, and the weights keep their names."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (example,),
            path,
            input_names=["image"],
            output_names=["probabilities"],
            dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
            opset_version=17,
            dynamo=False,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING,
        )


def train(folder: Path) -> bytes:
    torch.manual_seed(0)
    export_for_training(
        nn.Sequential(*lenet().children(), nn.Softmax(1)),
        torch.zeros(1, 1, 28, 28),
        folder / "fresh.onnx",
    )
    command = [
        *(
            Path(sys.executable).parent / "stepdown",
            "train",
            "fresh.onnx",
            "-o",
            "lenet.onnx",
            "--resume",
        ),
        *("-i", DATA / "train-images-idx3-ubyte.gz"),
        *("--targets", DATA / "train-labels-idx1-ubyte.gz"),
        *("--test-input", DATA / "t10k-images-idx3-ubyte.gz"),
        *("--test-targets", DATA / "t10k-labels-idx1-ubyte.gz"),
    ]
    # The last epoch goes on from the checkpoint, in smaller steps.
    for epochs, rate in ((4, 2e-3), (5, 3e-4)):
        subprocess.run(
            [*map(str, command), f"--epochs={epochs}", f"--learning-rate={rate}"],
            cwd=folder,
            check=True,
        )
    return (folder / "lenet.onnx").read_bytes()


def test_set(name: str, header: int) -> np.typing.NDArray[np.uint8]:
    return np.frombuffer(
        gzip.decompress((DATA / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
    )


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = train(Path(scratch))
    pixels = test_set("images-idx3", 16).reshape(-1, 1, 28, 28)
    (scores,) = onnxruntime.InferenceSession(model).run(None, {"image": pixels.astype("f4") / 255})
    print(f"ONNX Runtime: accuracy {(scores.argmax(1) == test_set('labels-idx1', 8)).mean():.2%}")
    (folder / "lenet.onnx").write_bytes(model)
    Image.fromarray(pixels[0, 0]).save(folder / "boot.png")
    np.save(folder / "boot-expected.npy", scores[:1])


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
