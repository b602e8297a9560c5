"""`stepdown train` against PyTorch and transformers.

PyTorch doesn't know the command's order of examples. So in each case every update has all of the
examples, or all examples are the same.
"""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from conftest import run
from PIL import Image, ImageOps
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

ORIENTATION = 274


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def export(network, example, free=("batch",), outputs=("y",)):
    axes = {"x": {axis: name for axis, name in enumerate(free) if name}}
    names = {"input_names": ["x"], "output_names": list(outputs), "dynamic_axes": axes}
    torch.onnx.export(
        network, (example,), "m.onnx", dynamo=False, do_constant_folding=False, **names
    )


def train(flags):
    return json.loads(
        run("stepdown", "train", "m.onnx", "-o", "out.onnx", "--json", *flags.split())
    )


def learn(optimizer, loss_of, updates, schedule=None, clip_norm=None):
    """Gives the loss and the rate of each update."""
    losses, rates = [], []
    for _ in range(updates):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip_norm)
        losses.append(loss.item())
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if schedule:
            schedule.step()
    return losses, rates


def assert_has_weights_of(network, tolerance=2e-5):
    saved = {each.name: each for each in onnx.load("out.onnx").graph.initializer}
    for name, wanted in network.named_parameters():
        got = onnx.numpy_helper.to_array(saved[name])
        np.testing.assert_allclose(got, wanted.detach(), atol=tolerance, err_msg=name)


def test_the_whole_recipe_gives_pytorchs_weights():
    tagger = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 5))
    tokens, tags = torch.randint(20, (23, 7)), torch.randint(5, (23, 7))
    tags[
        torch.arange(7) >= torch.randint(7, (23, 1))
    ] = -100  # Padding, and in some rows only that.
    export(tagger, tokens[:2])
    np.savez("data.npz", x=tokens, targets=tags)
    result = train(
        "-i data.npz --targets data.npz --optimizer adamw --learning-rate 0.02 --weight-decay 0.2 "
        "--clip-norm 0.1 --ignore-index -100 --batch 2 --accumulate 16 --epochs 12 --warmup 3 "
        "--schedule cosine"
    )

    optimizer = torch.optim.AdamW(tagger.parameters(), lr=0.02, weight_decay=0.2)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 3, 12)
    losses, _ = learn(
        optimizer,
        lambda: nn.functional.cross_entropy(tagger(tokens).transpose(1, 2), tags),
        12,
        schedule,
        clip_norm=0.1,
    )
    assert [epoch["train"]["loss"] for epoch in result["epochs"]] == pytest.approx(losses, rel=1e-4)
    assert_has_weights_of(tagger)


@pytest.mark.parametrize(
    ("name", "warmup"), [("constant", 4), ("linear", 0), ("linear", 20), ("cosine", 4)]
)
def test_a_schedule_has_the_rates_of_transformers(name, warmup):
    network = nn.Linear(3, 2)
    x, targets = torch.randn(1, 3).repeat(13, 1), torch.tensor([[1.0, 0.0]]).repeat(13, 1)
    export(network, x[:2])
    np.savez("data.npz", x=x, targets=targets)
    # An epoch's updates have 6, 6 and 1 examples.
    result = train(
        "-i data.npz --targets data.npz --loss bce --optimizer sgd --learning-rate 0.5 --batch 2 "
        f"--accumulate 3 --epochs 4 --warmup {warmup} --schedule {name}"
    )

    optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
    their_name = "constant_with_warmup" if name == "constant" else name
    schedule = transformers.get_scheduler(their_name, optimizer, warmup, 12)
    _, rates = learn(optimizer, lambda: nn.BCEWithLogitsLoss()(network(x), targets), 12, schedule)
    shown = [epoch["learning_rate"] for epoch in result["epochs"]]
    assert shown == pytest.approx(rates[2::3], rel=1e-12)
    assert_has_weights_of(network)


def small_classifier():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(4 * 6 * 10, 3))


@pytest.mark.parametrize("loss", ["cross_entropy", "bce"])
def test_a_folder_of_pictures_gives_pytorchs_weights(tmp_path, loss):
    random = np.random.default_rng(0)
    for name in "b", "10", "9":
        (tmp_path / "photos" / name).mkdir(parents=True)
        for mode in "RGB", "RGBA", "L", "LA", "P", "1":
            picture = Image.fromarray(random.integers(256, size=(8, 12, 4), dtype="u1"))
            picture.convert(mode).save(f"photos/{name}/{mode}.png")
        (tmp_path / "photos" / name / "cut.png").write_bytes(b"\x89PNG\r\n")
    network = small_classifier()
    export(network, torch.zeros(2, 3, 8, 12))
    result = train(
        f"-i photos --loss {loss} --mean 0.4,0.5,0.6 --std 0.25 --optimizer sgd --momentum 0.9 "
        "--batch 4 --accumulate 5 --epochs 6 --test-input photos --predictions p.npy"
    )

    # As torchvision's ImageFolder, with ToTensor and Normalize.
    classes = sorted(folder.name for folder in (tmp_path / "photos").iterdir())
    files = sorted(file for file in tmp_path.glob("photos/*/*") if file.stem != "cut")
    pixels = np.stack([Image.open(file).convert("RGB") for file in files]) / 255
    x = torch.tensor((pixels - [0.4, 0.5, 0.6]) / 0.25).permute(0, 3, 1, 2).float()
    targets = torch.tensor([classes.index(file.parent.name) for file in files])
    criterion = nn.CrossEntropyLoss()
    if loss == "bce":
        criterion, targets = nn.BCEWithLogitsLoss(), nn.functional.one_hot(targets).float()
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    learn(optimizer, lambda: criterion(network(x), targets), 6)

    assert result["classes"] == classes
    assert_has_weights_of(network)
    tested = result["epochs"][-1]["test"]["loss"]
    assert tested == pytest.approx(criterion(network(x), targets).item(), rel=1e-4)
    np.testing.assert_allclose(np.load("p.npy"), network(x).detach(), atol=1e-4)
    listed = (tmp_path / "p.files.txt").read_text().splitlines()
    assert [tmp_path / "photos" / name for name in listed] == files


class Echo(nn.Module):
    """Scores, and the input as it came."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x.mean((2, 3))), x * 1


def test_photos_of_any_size_and_kind_are_decoded_as_run_and_pillow_do(tmp_path):
    ramp = Image.linear_gradient("L")
    photo = Image.merge("RGB", [ramp, ramp.rotate(90), Image.radial_gradient("L")])
    for name in "ab":
        (tmp_path / "photos" / name).mkdir(parents=True)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        photo.resize((90 * orientation, 200)).save(f"photos/a/{orientation}.JPG", exif=exif)
    photo.resize((20, 14)).save("photos/b/small.png")
    photo.save("photos/b/progressive.jpeg", progressive=True)
    photo.convert("CMYK").save("photos/b/print.jpg")
    photo.convert("L").save("photos/b/grey.jpg")
    whole = (tmp_path / "photos/a/8.JPG").read_bytes()
    (tmp_path / "photos/b/with a video.jpg").write_bytes(whole + b"video" * 9999)
    (tmp_path / "photos/b/cut.jpg").write_bytes(whole[: len(whole) // 2])
    photo.save("photos/b/other.webp")
    export(Echo(), torch.zeros(2, 3, 8, 8), ("batch", None, "height", "width"), ("y", "echo"))

    result = train("-i photos --size 32x24 --batch 5 --test-input photos --predictions p.npy")
    assert [each["file"] for each in result["skipped"]] == [
        "photos/b/cut.jpg",
        "photos/b/other.webp",
    ]
    names = (tmp_path / "p.files.txt").read_text().splitlines()
    assert len(names) == 13
    for name, got in zip(names, np.load("p.echo.npy"), strict=True):
        upright = ImageOps.exif_transpose(Image.open(f"photos/{name}")).convert("RGB")
        wanted = np.asarray(upright.resize((32, 24))).transpose(2, 0, 1) / 255
        np.testing.assert_allclose(got, wanted, atol=0.04, err_msg=name)
    run("stepdown", "run", "out.onnx", "-i", f"photos/{names[5]}", "--size", "32x24", "-o", "ran")
    np.testing.assert_array_equal(np.load("ran/echo.npy")[0], np.load("p.echo.npy")[5])


def test_predictions_are_those_of_the_saved_model_and_need_no_targets():
    network = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4), nn.Softmax(1))
    export(network, torch.zeros(2, 3))
    np.savez("data.npz", x=torch.randn(20, 3), targets=torch.randint(4, (20,)))
    np.save("new.npy", torch.randn(11, 3))
    flags = "-i data.npz --targets data.npz --learning-rate 0.1 --batch 4 --test-input new.npy"
    assert train(f"{flags} --predictions out/p.npy")["epochs"][0]["test"] is None
    (wanted,) = onnxruntime.InferenceSession("out.onnx").run(None, {"x": np.load("new.npy")})
    np.testing.assert_allclose(np.load("out/p.npy"), wanted, atol=1e-6)

    # A finished run predicts without training.
    assert train(f"{flags} --predictions again.npy --resume")["epochs"] == []
    np.testing.assert_array_equal(np.load("again.npy"), np.load("out/p.npy"))
