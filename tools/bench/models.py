"""The real models: where each comes from, and the inputs that it is tried with."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exports import Fetch, exported, from_hub, optimised, quantised

Feed = dict[str, NDArray[Any]]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    name: str
    fetch: Fetch
    feed: Callable[[Shape], Feed]
    checked_shapes: list[Shape]
    timed_item: Shape = (3, 224, 224)
    # Of the largest output. It is wider only where ONNX Runtime disagrees with itself about as
    # much, with and without its optimisations; the check prints that too.
    tolerance: float = 1e-4
    # What of the outputs two engines must agree on.
    compared: Callable[[list[NDArray[Any]]], list[NDArray[Any]]] = list

    @property
    def path(self) -> Path:
        return self.fetch()

    def error(self, got: list[NDArray[Any]], wanted: list[NDArray[Any]]) -> float:
        """The largest difference in any output, over that output's largest number."""
        errors = [
            np.abs(ours - theirs).max() / np.abs(theirs).max()
            if ours.shape == theirs.shape
            else np.inf
            for ours, theirs in zip(self.compared(got), self.compared(wanted), strict=True)
        ]
        return float(np.max(errors))


def made(file: str, recipe: str, *arguments: str, dynamo: bool = False, **how: Any) -> Fetch:
    """PyTorch is imported only if the file isn't there yet."""
    return exported(
        file,
        lambda path: getattr(import_module("recipes"), recipe)(*arguments, path),
        dynamo=dynamo,
        **how,
    )


def pictures(shape: Shape) -> Feed:
    return {"input": np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)}


def digits(shape: Shape) -> Feed:
    return {"image": np.random.default_rng(shape).random(shape, dtype=np.float32)}


def tokens(shape: Shape) -> Feed:
    return {"input_ids": np.random.default_rng(shape).integers(1000, 30000, shape)}


def padded(shape: Shape) -> Feed:
    """Every row but the first ends in padding."""
    lengths = np.random.default_rng(shape).integers(1, shape[1] + 1, shape[0])
    lengths[0] = shape[1]
    return tokens(shape) | {
        "attention_mask": (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
    }


def sentences(shape: Shape) -> Feed:
    return padded(shape) | {"token_type_ids": np.random.default_rng(shape).integers(0, 2, shape)}


def prompt(shape: Shape) -> Feed:
    return tokens(shape) | {f"past{i}": np.zeros((1, 12, 0, 64), np.float32) for i in range(12)}


def generate(run: Callable[[Feed], Any], feed: Feed, count: int) -> list[Any]:
    """The logits of each step, where the likeliest token and the cache go into the next."""
    steps = []
    for _ in range(count):
        logits, *past = run(feed)
        steps.append(np.array(logits))
        feed = {"input_ids": logits.argmax(-1)} | {f"past{i}": each for i, each in enumerate(past)}
    return steps


def speech(shape: Shape) -> Feed:
    return {"input": pictures((1, 80, 3000))["input"] / 2} | tokens(shape)


def phonemes(shape: Shape) -> Feed:
    """The first and the last scale are those of the noise."""
    ids = np.random.default_rng(shape).integers(14, 60, shape)
    ids[:, 1::2] = 0
    return {
        "input": ids,
        "input_lengths": np.array([shape[1]]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def classifier(name: str, file: str, weights: str, **how: Any) -> Model:
    return Model(name, made(file, "classifier", weights, **how), pictures, batches(1, 3))


def batches(*sizes: int) -> list[Shape]:
    return [(size, 3, 224, 224) for size in sizes]


LENET_FILE = Path(__file__).parents[1] / "demo/lenet.onnx"
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"
RESNET = "resnet50.a1_in1k"
LENGTHS: list[Shape] = [(1, 1), (1, 7), (1, 128), (3, 33), (8, 64), (2, 512), (1, 7)]

MINILM = Model(
    "MiniLM", from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), sentences, LENGTHS, (128,)
)
RESNET50 = Model(
    "ResNet-50", made("resnet50.onnx", "classifier", RESNET), pictures, batches(1, 2, 5, 8, 1)
)
GPT2 = Model("distilgpt2", made("distilgpt2.onnx", "distilgpt2"), prompt, [(1, 1), (1, 16)], (16,))
TIMED = [
    Model(
        "LeNet",
        lambda: LENET_FILE,
        digits,
        [(1, 1, 28, 28), (9, 1, 28, 28)],
        (1, 28, 28),
    ),
    RESNET50,
    classifier("MobileNetV2", "mobilenetv2.onnx", "mobilenetv2_100.ra_in1k"),
    MINILM,
    classifier("ViT-S/16", "vit.onnx", VIT),
]
OTHERS = [
    classifier("EfficientNet-B0", "efficientnet.onnx", "efficientnet_b0.ra_in1k"),
    classifier("ConvNeXt-T", "convnext-dynamo.onnx", "convnext_tiny.fb_in1k", dynamo=True),
    Model(
        "U-Net",
        made("unet.onnx", "unet", dynamo=True),
        pictures,
        [(1, 3, 128, 160), (2, 3, 64, 64)],
        (3, 256, 256),
    ),
    Model("SSDlite", made("ssdlite.onnx", "detector"), pictures, [(1, 3, 320, 320)], (3, 320, 320)),
    Model("LSTM", made("lstm.onnx", "lstm"), tokens, [(1, 1), (1, 50), (4, 21)], (128,)),
    Model(
        "DistilBERT",
        made("distilbert.onnx", "distilbert", dynamo=True),
        padded,
        [(1, 7), (3, 33)],
        (128,),
    ),
    GPT2,
    Model(
        "whisper-tiny",
        made("whisper.onnx", "whisper", dynamo=True),
        speech,
        [(1, 4), (1, 20)],
        (20,),
    ),
    Model(
        "Piper",
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        phonemes,
        [(1, 9), (1, 80)],
        (80,),
        1e-3,
    ),
    Model(
        "MiniLM, int8", quantised("minilm-int8.onnx", MINILM.fetch), sentences, LENGTHS, (128,), 0.1
    ),
]
MODELS = [
    *TIMED,
    *OTHERS,
    classifier("ViT-S/16, dynamo exporter", "vit-dynamo.onnx", VIT, dynamo=True),
    classifier("ResNet-18", "resnet18.onnx", "resnet18.a1_in1k"),
    classifier(
        "ResNet-50, batch norm kept", "resnet50-unfolded.onnx", RESNET, do_constant_folding=False
    ),
    classifier(
        "ResNet-50, dynamo exporter",
        "resnet50-dynamo.onnx",
        RESNET,
        dynamo=True,
        external_data=True,
    ),
    Model(
        "ResNet-50, QDQ",
        quantised("resnet50-qdq.onnx", RESNET50.fetch, lambda: map(pictures, batches(1, 2))),
        pictures,
        batches(1, 3),
        tolerance=0.1,
    ),
    Model(
        "MiniLM, optimised",
        optimised("minilm-optimised.onnx", MINILM.fetch),
        sentences,
        LENGTHS,
        (128,),
    ),
    Model(
        "MiniLM, float16",
        optimised("minilm-half.onnx", MINILM.fetch, half=True),
        sentences,
        LENGTHS,
        (128,),
        1e-2,
    ),
]


def named(name: str, among: list[Model] = MODELS) -> Model:
    for model in among:
        if model.name.lower() == name.lower():
            return model
    known = "; ".join(model.name for model in among)
    raise ArgumentTypeError(f"there is no model '{name}'. These are known: {known}")
