"""From PyTorch networks to trained models."""

import math
import re
import sys
import warnings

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


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 8)
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8))
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        hidden = self.layers(self.words(ids))
        return self.head(hidden), hidden


@pytest.fixture
def tagger(tmp_path):
    torch.manual_seed(0)
    network = Tagger()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 6, dtype=torch.long),),
            tmp_path / "tagger.onnx",
            input_names=["ids"],
            output_names=["scores", "hidden"],
            dynamic_axes={"ids": {0: "batch"}},
            dynamo=False,
            do_constant_folding=False,
        )
    return network, tmp_path / "tagger.onnx"


def test_the_usual_recipe_gives_pytorchs_weights_and_predictions_and_resumes(tagger, tmp_path):
    network, file = tagger
    recipe = {"weight_decay": 0.1, "clip_norm": 0.1, "ignore_index": -100, "accumulate": 4}
    trainer = stepdown.Trainer(file, optimizer="adamw", **recipe)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    for rate in (0, 0.03, 0.02, 0.01):
        ids = torch.randint(11, (12, 6))
        labels = torch.randint(3, (12, 6)).masked_fill(torch.rand(12, 6) < 0.5, -100)
        trainer.learning_rate = optimizer.param_groups[0]["lr"] = rate
        for batch in zip(ids.split([2, 5, 1, 4]), labels.split([2, 5, 1, 4]), strict=True):
            trainer.step(*batch)
            trainer.save_checkpoint(tmp_path / "c")
            trainer = stepdown.Trainer(file, optimizer="adamw", **recipe)
            trainer.load_checkpoint(tmp_path / "c")
            assert trainer.learning_rate == rate
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(ids)[0].transpose(1, 2), labels).backward()
        assert nn.utils.clip_grad_norm_(network.parameters(), 0.1) > 0.1
        optimizer.step()

    weights = {name: torch.from_numpy(array) for name, array in trainer.weights().items()}
    # The exporter renames a product's matrix, and stores it transposed.
    by_shape = {array.shape: array for name, array in weights.items() if "MatMul" in name}
    for name, wanted in network.state_dict().items():
        got = weights[name] if name in weights else by_shape[wanted.T.shape].T
        torch.testing.assert_close(got, wanted, atol=1e-5, rtol=0)
    predicted = trainer.predict({"ids": ids})
    assert list(predicted) == ["scores", "hidden"]
    for got, wanted in zip(predicted.values(), network(ids), strict=True):
        np.testing.assert_allclose(got, wanted.detach(), atol=1e-4)


def test_weights_are_copies_and_are_set_from_any_array(tagger):
    trainer = stepdown.Trainer(tagger[1])
    trainer.weights()["head.bias"][:] = 7
    np.testing.assert_array_equal(trainer.weights()["head.bias"], tagger[0].head.bias.detach())
    table = np.arange(88.0).reshape(8, 11).T
    for given in (table, table.astype("f2"), table.tolist(), nn.Parameter(torch.tensor(table))):
        trainer.set_weights({"words.weight": 0 * table})
        trainer.set_weights({"words.weight": given})
        np.testing.assert_array_equal(trainer.weights()["words.weight"], table)
    with pytest.raises(stepdown.Error, match=r"Did you mean 'head\.bias'"):
        trainer.set_weights({"head.bais": [0, 0, 0]})
    with pytest.raises(stepdown.Error, match=r"no weight 'norm\.num_batches_tracked'"):
        trainer.set_weights({"norm.num_batches_tracked": torch.tensor(3)})


def test_a_rate_may_be_text_as_yaml_gives_it(tagger):
    assert stepdown.Trainer(tagger[1], learning_rate="1e-4", momentum=None).learning_rate == 1e-4
    with pytest.raises(stepdown.Error, match="'learning_rate' has a value"):
        stepdown.Trainer(tagger[1], learning_rate="fast")


class Ending(nn.Module):
    def __init__(self, layer, finish):
        super().__init__()
        self.layer, self.finish = layer, finish

    def forward(self, x):
        return self.finish(self.layer(x))


def tokens_loss(scores, targets):
    return nn.functional.cross_entropy(scores.flatten(0, 1), targets.flatten(0, 1))


def log_loss(chances, classes):
    return nn.functional.nll_loss(chances.log(), classes)


# Every axis has the size 4, so that no shape tells where the classes lie.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layer", "finish", "targets", "loss"),
    [
        ("linear", lambda y: y, "classes", tokens_loss),
        ("linear", lambda y: 5 * (y / 5).tanh(), "classes", tokens_loss),
        ("linear", lambda y: y, "chances", tokens_loss),
        ("linear", lambda y: y.transpose(1, 2), "classes", nn.functional.cross_entropy),
        ("conv", lambda y: y, "classes", nn.functional.cross_entropy),
        ("conv", lambda y: y, "chances", nn.functional.cross_entropy),
        ("conv", lambda y: y.softmax(1), "classes", log_loss),
        ("linear", lambda y: y.softmax(2)[:, -1], "one class", log_loss),
        ("linear", lambda y: y[:, :1].softmax(2).flatten(1), "one class", log_loss),
        (
            "linear",
            lambda y: torch.cat([y[:, 2:].sigmoid(), y[:, :2].sigmoid()], 1),
            "chances",
            nn.functional.binary_cross_entropy,
        ),
    ],
)
def test_the_loss_reads_the_models_ending_rightly(tmp_path, layer, finish, targets, loss):
    torch.manual_seed(0)
    network = Ending(nn.Linear(4, 4) if layer == "linear" else nn.Conv1d(4, 4, 1), finish)
    x, classes = torch.randn(4, 4, 4), torch.randint(4, (4, 4))
    wanted = {"classes": classes, "one class": classes[0], "chances": x.softmax(2)}[targets]
    # Before opset 13, a softmax along another axis than the last lies between two transposes.
    torch.onnx.export(network, (x,), tmp_path / "m.onnx", dynamo=False, opset_version=11)
    name = "bce" if loss is nn.functional.binary_cross_entropy else "cross_entropy"
    trainer = stepdown.Trainer(tmp_path / "m.onnx", name, "sgd", 1)
    optimizer = torch.optim.SGD(network.parameters(), lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        expected = loss(network(x), wanted)
        expected.backward()
        optimizer.step()
        assert trainer.step(x, wanted) == pytest.approx(expected.item(), rel=1e-5)


def test_no_assignment_of_a_setting_is_ignored_in_silence(tagger):
    trainer = stepdown.Trainer(tagger[1], optimizer="adamw")
    assert (trainer.learning_rate, trainer.weight_decay) == (0.001, 0.01)
    trainer.weight_decay = np.float32(0.5)
    assert trainer.report()["training"]["weight_decay"] == 0.5
    for name, value in [("learning_rate", -1), ("learning_rate", None), ("accumulate", 1.5)]:
        with pytest.raises(stepdown.Error, match=name):
            setattr(trainer, name, value)
    assert (trainer.learning_rate, trainer.accumulate) == (0.001, 1)
    for name in ("lr", "momentum"):
        with pytest.warns(RuntimeWarning, match="doesn't change training"):
            setattr(trainer, name, 0.5)
    with warnings.catch_warnings(action="error"):
        trainer.loss = 0.25  # The caller's own record.
