"""The real models: where each comes from, and the inputs that it is tried with."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).parents[2] / "build/models"
LENET_FILE = Path(__file__).parents[1] / "demo/lenet.onnx"
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"

Feed = dict[str, NDArray[Any]]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Callable[[Path], Path]
    feed: Callable[[Shape], Feed]
    checked_shapes: list[Shape]
    timed_item: Shape = (3, 224, 224)

    @property
    def path(self) -> Path:
        return self.fetch(FOLDER)


def fetch_minilm(_folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def network(name: str, path: Path) -> Any:
    """Without its trained weights it takes the same time. A file beside the model then says so."""
    import timm
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return timm.create_model(name, pretrained=True).eval()
    except OSError as error:
        path.with_suffix(".untrained").write_text(str(error))
    torch.manual_seed(0)
    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model(torch.randn(4, 3, 224, 224))  # Gives the batch norms their statistics.
    return model.eval()


def is_trained(path: Path) -> bool:
    return not path.with_suffix(".untrained").exists()


def timm_exporter(name: str, file: str, **how: Any) -> Callable[[Path], Path]:
    def export(folder: Path) -> Path:
        path = folder / file
        if path.exists():
            return path
        import torch

        model = network(name, path)
        staging = folder / "exporting"
        staging.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                model,
                (torch.zeros(2, 3, 224, 224),),
                staging / file,
                input_names=["input"],
                output_names=["logits"],
                dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
                verbose=False,
                **how,
            )
        # The model comes last, so that an interrupted export is never taken for a whole one.
        for part in sorted(staging.iterdir(), key=lambda part: part.name == file):
            part.replace(folder / part.name)
        return path

    return export


def pictures(shape: Shape) -> Feed:
    return {"input": np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)}


def digits(shape: Shape) -> Feed:
    return {"image": np.random.default_rng(shape).random(shape, dtype=np.float32)}


def sentences(shape: Shape) -> Feed:
    """Random tokens; every row but the first ends in padding."""
    random = np.random.default_rng(shape)
    batch, tokens = shape
    lengths = random.integers(1, tokens + 1, batch)
    lengths[0] = tokens
    return {
        "input_ids": random.integers(1000, 30000, shape),
        "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        "token_type_ids": random.integers(0, 2, shape),
    }


def batches(*sizes: int) -> list[Shape]:
    return [(size, 3, 224, 224) for size in sizes]


MINILM = Model(
    "MiniLM",
    fetch_minilm,
    sentences,
    [(1, 1), (1, 7), (1, 128), (3, 33), (8, 64), (2, 512), (1, 7)],
    (128,),
)
RESNET50 = Model(
    "ResNet-50",
    timm_exporter("resnet50.a1_in1k", "resnet50.onnx", dynamo=False),
    pictures,
    batches(1, 2, 5, 8, 1),
)
TIMED = [
    Model("LeNet", lambda _: LENET_FILE, digits, [(1, 1, 28, 28), (9, 1, 28, 28)], (1, 28, 28)),
    RESNET50,
    Model(
        "MobileNetV2",
        timm_exporter("mobilenetv2_100.ra_in1k", "mobilenetv2.onnx", dynamo=False),
        pictures,
        batches(1, 3),
    ),
    MINILM,
    Model("ViT-S/16", timm_exporter(VIT, "vit.onnx", dynamo=False), pictures, batches(1, 3)),
]
MODELS = [
    *TIMED,
    Model(
        "ViT-S/16, dynamo exporter",
        timm_exporter(VIT, "vit-dynamo.onnx", dynamo=True),
        pictures,
        batches(1, 3),
    ),
    Model(
        "ResNet-18",
        timm_exporter("resnet18.a1_in1k", "resnet18.onnx", dynamo=False),
        pictures,
        batches(1, 3),
    ),
    Model(
        "EfficientNet-B0",
        timm_exporter("efficientnet_b0.ra_in1k", "efficientnet.onnx", dynamo=False),
        pictures,
        batches(1, 3),
    ),
    Model(
        "ConvNeXt-T",
        timm_exporter("convnext_tiny.fb_in1k", "convnext.onnx", dynamo=False),
        pictures,
        batches(1, 3),
    ),
    Model(
        "ResNet-50, batch norm kept",
        timm_exporter(
            "resnet50.a1_in1k", "resnet50-unfolded.onnx", dynamo=False, do_constant_folding=False
        ),
        pictures,
        batches(1, 3),
    ),
    Model(
        "ResNet-50, dynamo exporter",
        timm_exporter("resnet50.a1_in1k", "resnet50-dynamo.onnx", dynamo=True, external_data=True),
        pictures,
        batches(1, 3),
    ),
]


def named(name: str) -> Model:
    return next(model for model in MODELS if model.name.lower() == name.lower())
