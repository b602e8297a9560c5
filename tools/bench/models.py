"""The real models: where each comes from, and the inputs that it is tried with."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Callable[[Path], Path]
    feed: Callable[[Shape], Feed]
    checked_shapes: list[Shape]


def fetch_minilm(_folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50_exporter(file: str, **how: Any) -> Callable[[Path], Path]:
    def export(folder: Path) -> Path:
        path = folder / file
        if path.exists():
            return path
        import timm
        import torch

        model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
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
)
RESNET50 = Model(
    "ResNet-50",
    resnet50_exporter("resnet50.onnx", dynamo=False),
    pictures,
    batches(1, 2, 5, 8, 1),
)
MODELS = [
    MINILM,
    RESNET50,
    Model(
        "ResNet-50, batch norm kept",
        resnet50_exporter("resnet50-unfolded.onnx", dynamo=False, do_constant_folding=False),
        pictures,
        batches(1, 3),
    ),
    Model(
        "ResNet-50, dynamo exporter",
        resnet50_exporter("resnet50-dynamo.onnx", dynamo=True, external_data=True),
        pictures,
        batches(1, 3),
    ),
]
