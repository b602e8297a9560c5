"""Which scalars of an exported model are learnt, and what ONNX Runtime says of the saved file."""

import math

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
import transformers
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

import stepdown

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINING = {
    "dynamo": False,
    "do_constant_folding": False,
    "training": torch.onnx.TrainingMode.TRAINING,
}
X = np.float32([[1, -2, 3], [4, 5, -6]])


def parameter(value):
    return nn.Parameter(torch.tensor(value))


class Scalars(nn.Module):
    """Scalar parameters among constants. The gate equals a mask's 0, and `gain` GELU's 0.5."""

    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 8)
        self.head = nn.Linear(8, 3)
        self.gate = parameter(0.0)
        self.gain = parameter(0.5)
        self.shift = parameter([0.3])
        self.p = parameter([3.0])
        self.temperature = parameter(2.0)
        self.logit_scale = parameter(0.7)
        self.register_buffer("std", torch.tensor(0.31))

    def forward(self, x):
        x = self.inner((x / 255 - 0.45) / self.std)
        heads = x[:, None]
        attended = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        x = x + self.gate * attended[:, 0]
        x = 0.5 * x * (1 + torch.erf(x / math.sqrt(2))) * self.gain - self.shift
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        x = x.masked_fill(x < -1.2, 0.0)
        return self.finish(x.clamp(min=1e-6).pow(self.p).mean(1)) / self.temperature

    def finish(self, x):
        return self.head(x.pow(1 / self.p)) * self.logit_scale.exp()


class Unfoldable(Scalars):
    """Without arithmetic on parameters alone, which optimisers do ahead of time."""

    def __init__(self):
        super().__init__()
        del self.logit_scale

    def finish(self, x):
        return self.head(x)


def export(network, x, path, **how):
    torch.onnx.export(network, (x,), path, input_names=["x"], verbose=False, **how)
    return path


def initializers(path):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}


def learnt_scalars(path):
    arrays = initializers(path)
    learnt = stepdown.Trainer(path).report()["training"]["weights"]
    return {name for name in learnt if name in arrays and arrays[name].size == 1}


@pytest.fixture
def run_quietly(tmp_path, capfd):
    """Saves a trainer's model, which must be valid and get no word from ONNX Runtime."""

    def run(trainer, **inputs):
        trainer.save(tmp_path / "saved.onnx")
        onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
        capfd.readouterr()
        results = []
        levels = onnxruntime.GraphOptimizationLevel
        for level in (levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL):
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = level
            results.append(onnxruntime.InferenceSession(tmp_path / "saved.onnx", options))
            results[-1] = results[-1].run(None, inputs)
        assert capfd.readouterr().err == ""
        np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-4)
        return results[0]

    return run


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (Scalars, TRAINING),
        (Scalars, {"dynamo": False}),
        (Scalars, {"dynamo": True, "optimize": False}),
        (Unfoldable, {"dynamo": True}),
    ],
)
def test_scalars_are_learnt_as_in_pytorch(tmp_path, run_quietly, kind, how):
    torch.manual_seed(0)
    network, x, classes = kind(), torch.rand(4, 5, 4) * 255, torch.tensor([0, 2, 1, 2])
    path = export(network, x, tmp_path / "m.onnx", **how)
    scalars = {name: each for name, each in network.named_parameters() if each.numel() == 1}
    assert learnt_scalars(path) == set(scalars)

    before = {name: each.item() for name, each in scalars.items()}
    # The optimiser folds the attention's mask into a tensor that looks like a weight.
    masks = [name for name, array in initializers(path).items() if array.shape[-2:] == (5, 5)]
    trainer = stepdown.Trainer(path, optimizer="sgd", learning_rate=0.2, frozen=masks)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.2)
    for _ in range(3):
        trainer.step({"x": x}, classes)
        optimizer.zero_grad()
        functional.cross_entropy(network(x), classes).backward()
        optimizer.step()

    (logits,) = run_quietly(trainer, x=x.numpy())
    np.testing.assert_allclose(logits, network(x).detach(), atol=1e-5)
    saved = initializers(tmp_path / "saved.onnx")
    for name, old in before.items():
        change = scalars[name].item() - old
        assert abs(change) > 1e-4, name
        assert saved[name].item() - old == pytest.approx(change, rel=1e-2), name
    assert learnt_scalars(tmp_path / "saved.onnx") == set(scalars)


def test_a_parameter_that_was_folded_away_is_learnt_in_its_new_form_and_a_buffer_is_not(tmp_path):
    class Clip(nn.Module):
        def __init__(self):
            super().__init__()
            self.logit_scale = parameter(0.7)
            self.register_buffer("scale", torch.tensor(0.3))

        def forward(self, x):
            return (x * self.scale).tanh() * self.logit_scale.exp()

    path = export(Clip(), torch.ones(2, 3), tmp_path / "m.onnx", dynamo=True)
    (name,) = learnt_scalars(path)
    assert initializers(path)[name] == pytest.approx(math.exp(0.7))


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_constants_that_onnx_runtime_stores_are_not_learnt(tmp_path, dynamo):
    network = Unfoldable()
    # Its optimiser merges equal scalars, and leaves no note of it.
    network.gate, network.gain, network.temperature = map(parameter, (0.1, 0.6, 1.5))
    path = export(network, torch.ones(4, 5, 4), tmp_path / "m.onnx", dynamo=dynamo)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    arrays = initializers(tmp_path / "optimised.onnx").values()
    assert sum(each.size == 1 and each.dtype == np.float32 for each in arrays) > 10
    assert learnt_scalars(tmp_path / "optimised.onnx") == {
        "gate",
        "gain",
        "shift",
        "p",
        "temperature",
    }


@pytest.mark.parametrize(
    "how",
    [
        TRAINING,
        TRAINING | {"keep_initializers_as_inputs": True},
        TRAINING | {"export_modules_as_functions": True},
        {"dynamo": False},
        {"dynamo": False, "opset_version": 8},  # IR version 3
        {"dynamo": True},
        {"dynamo": True, "optimize": False, "keep_initializers_as_inputs": True},
    ],
)
def test_a_saved_export_is_set_for_inference_and_gets_no_warning(tmp_path, run_quietly, how):
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3)),
        *(nn.Conv2d(4, 4, 3), nn.ReLU(), nn.BatchNorm2d(4), nn.Dropout(0.3)),
        *(nn.Flatten(), nn.Linear(16, 3)),
    )
    x = torch.randn(4, 2, 6, 6)
    trainer = stepdown.Trainer(export(network, x, tmp_path / "m.onnx", **how), "mse")
    trainer.step({"x": x}, torch.ones(4, 3))
    (outputs,) = run_quietly(trainer, x=x.numpy())
    assert trainer.evaluate({"x": x}, outputs).loss < 1e-10


@pytest.mark.parametrize("how", [TRAINING, {"dynamo": True, "optimize": False}])
def test_a_saved_bert_gets_no_warning(tmp_path, run_quietly, how):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 16}
            config = transformers.BertConfig(vocab_size=9, num_hidden_layers=2, **sizes)
            self.bert = transformers.BertForSequenceClassification(config)

        def forward(self, x):
            return self.bert(x).logits

    network, x = Classifier(), torch.randint(9, (2, 5))
    trainer = stepdown.Trainer(export(network, x, tmp_path / "m.onnx", **how))
    (logits,) = run_quietly(trainer, x=x.numpy())
    np.testing.assert_allclose(logits, network.eval()(x).detach(), atol=1e-6)


def trainer_of(text, ir=10, opset=18, functions="", **weights):
    header = f'<ir_version: {ir}, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return stepdown.Trainer(model.SerializeToString(), "mse")


W = np.float32([1, 2, 3])
MODE = {"ratio": np.float32(0.5), "mode": np.bool_(True)}
DROP = """<domain: "local", opset_import: ["": 18]>
          Dropout (a, r, m) => (b) { on = Identity(m)  b = Dropout(a, r, on) }"""
SUM = "(float[2,3] x) => (float[2,3] y)"


@pytest.mark.parametrize(
    ("text", "more"),
    [
        (
            SUM + "{ s = Add(x, w)  on = Not(mode)  off = Not(on)  y = Dropout(s, ratio, off) }",
            MODE,
        ),
        (SUM + "{ s = Add(x, w)  on = Identity(mode)  y = Dropout(s, ratio, on) }", MODE),
        (SUM + "{ s = Add(x, w)  y = local.Dropout(s, ratio, mode) }", MODE | {"functions": DROP}),
        (
            SUM
            + """{ s = Add(x, w)  y = If(yes) <
                then_branch = a () => (float[2,3] t) { t = Dropout(s, ratio, mode) },
                else_branch = b () => (float[2,3] e) <float idle = {1}> { e = Neg(s) }> }""",
            MODE | {"yes": np.bool_(True)},
        ),
        (SUM + "{ c = Constant<value = float {1}>()  y = Add(x, w) }", {"idle": W}),
        (SUM + "<float[3] w = {9, 9, 9}> { y = Add(x, w) }", {}),
        (SUM + "{ tied = Identity(w)  y = Add(x, tied) }", {}),
        (
            "(float[2,3] x, float[3] w, float[3] idle) => (float[2,3] y)"
            "{ tied = Identity(w)  y = Add(x, tied) }",
            {"ir": 3, "opset": 8, "idle": W},
        ),
        ("(float[N,3] x) => (float[1,3] y) <float[1,3] s> { s = Add(x, w)  y = Abs(s) }", {}),
        (
            SUM + "{ nought = CastLike(whole, w)  s = Add(x, w)  y = Add(s, nought) }",
            {"whole": np.int64(0)},
        ),
    ],
    ids=[
        "computed mode",
        "tied mode",
        "function",
        "nested graph",
        "unused",
        "twins",
        "tie",
        "IR 3",
        "stale batch",
        "cast of a constant",
    ],
)
def test_what_would_be_warned_of_is_left_out(run_quietly, text, more):
    (y,) = run_quietly(trainer_of(text, w=W, **more), x=np.abs(X))
    np.testing.assert_array_equal(y, np.abs(X) + W)


def test_every_output_loses_a_stale_batch(run_quietly):
    text = "(float[N,3] x) => (float[1,3] y, float[1,3] z) { y = Add(x, w)  z = Neg(y) }"
    np.testing.assert_array_equal(run_quietly(trainer_of(text, w=W), x=X)[1], -(X + W))


def test_a_batch_norms_statistics_stay_outputs(run_quietly):
    text = """(float[2,3] x) => (float[2,3] y, float[3] new_mean) <float[3] new_var>
        { y, new_mean, new_var = BatchNormalization<training_mode = 1>(x, w, b, mean, var) }"""
    trainer = trainer_of(text, w=W, b=W, mean=W * 0, var=W)
    trainer.step({"x": X}, X)
    np.testing.assert_allclose(run_quietly(trainer, x=X)[1], 0.1 * X.mean(0), rtol=1e-5)


def test_a_default_that_the_author_chose_can_still_be_fed(tmp_path):
    text = "(float[2,3] x, float gain) => (float[2,3] y) { s = Add(x, w)  y = Mul(s, gain) }"
    trainer_of(text, w=W, gain=np.float32(2)).save(tmp_path / "saved.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "saved.onnx")
    (y,) = session.run(None, {"x": X, "gain": np.array(3, np.float32)})
    np.testing.assert_array_equal(y, (X + W) * 3)
