"""From PyTorch networks to trained models."""

import math
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from conftest import HERE, LENET, run
from torch import nn

import stepdown


def test_the_demos_recipe_reaches_88_percent_and_onnx_runtime_agrees(tmp_path):
    printed = run(sys.executable, HERE / "demo/train_lenet.py", tmp_path)
    ours = float(re.search(r"epoch 5 of 5: .*test .*accuracy ([\d.]+)%", printed)[1])
    assert ours >= 88
    assert float(re.search(r"ONNX Runtime: accuracy ([\d.]+)%", printed)[1]) == pytest.approx(
        ours, abs=0.021
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "how",
    [
        {
            "dynamo": False,
            "do_constant_folding": False,
            "training": torch.onnx.TrainingMode.TRAINING,
        },
        {"dynamo": False},
        {"dynamo": True, "optimize": False},
    ],
)
def test_an_export_for_one_example_learns_as_in_pytorch(tmp_path, how):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(4) if "training" in how else nn.Identity()
    layers = [
        nn.Conv2d(1, 4, 3),
        norm,
        nn.ReLU(),
        nn.Flatten(),
        nn.LayerNorm(64),
        nn.Linear(64, 64),
        nn.LayerNorm(64),
        nn.Linear(64, 3),
    ]
    network = nn.Sequential(*layers)
    x, classes = torch.randn(8, 1, 6, 6), torch.randint(3, (8,))
    torch.onnx.export(
        network, (x[:1],), tmp_path / "m.onnx", input_names=["x"], verbose=False, **how
    )
    trainer = stepdown.Trainer(
        tmp_path / "m.onnx", optimizer="sgd", learning_rate=0.01, momentum=0.5
    )
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.5)
    for _ in range(4):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x), classes)
        loss.backward()
        optimizer.step()
        assert trainer.step({"x": x}, classes) == pytest.approx(loss.item(), rel=1e-4)

    trainer.save(tmp_path / "trained.onnx")
    onnx.checker.check_model(tmp_path / "trained.onnx", full_check=True)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(
        None, {"x": x[:1].numpy()}
    )
    wanted = nn.functional.cross_entropy(torch.from_numpy(logits), classes[:1]).item()
    assert trainer.evaluate(x[:1], [int(classes[0])]).loss == pytest.approx(wanted, rel=1e-4)


def test_checkpoints_scores_and_errors(tmp_path):
    pictures, zeros = np.ones((2, 1, 28, 28)), np.zeros((2, 10))
    one, other = (stepdown.Trainer(LENET.read_bytes(), "mse", frozen="0.*") for _ in range(2))
    one.step(pictures, zeros)
    one.save_checkpoint(tmp_path / "c")
    other.load_checkpoint(tmp_path / "c")
    assert other.report()["training"]["steps"] == 1
    assert "0.weight" not in other.report()["training"]["weights"]
    assert other.step(pictures, zeros) == one.step(pictures, zeros)
    assert math.isnan(one.evaluate(pictures, zeros).accuracy)
    with pytest.raises(stepdown.Error, match=r"train\.diverged"):
        one.step(pictures * np.nan, zeros)
    with pytest.raises(stepdown.Error, match="targets"):
        one.step(pictures, ["a", "b"])
