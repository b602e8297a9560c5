"""The twenty models behind the headline figure, as their exporters and apps ship them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exports import from_hub, from_wheel, quantised
from models import MODELS, Feed, Model, Shape, made, named, padded, pictures
from streams import images, rapid_ocr


def photos(shape: Shape) -> Feed:
    """Torchvision's detectors normalise for themselves."""
    return {"input": np.random.default_rng(shape).random(shape, dtype=np.float32)}


def utterance(shape: Shape) -> Feed:
    random = np.random.default_rng(shape)
    return {
        "input_ids": np.pad(random.integers(43, 69, (1, shape[1] - 2)), ((0, 0), (1, 1))),
        "style": random.standard_normal((1, 256), dtype=np.float32) / 8,
        "speed": np.ones(1, np.float32),
    }


def sound_chunk(shape: Shape) -> Feed:
    return {
        "input": pictures(shape)["input"] / 8,
        "state": np.zeros((2, shape[0], 128), np.float32),
        "sr": np.array(16000),
    }


def duration(outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Kokoro takes the phase of spectra that are nearly zero, so no two engines give the same
    samples, nor does ONNX Runtime with and without its optimisations."""
    return [np.array(outputs[0].size)]


def scores(outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Boxes with nearly equal scores can change places."""
    return [next(each for each in outputs if each.ndim == 1 and each.dtype.kind == "f")]


def picture_model(name: str, file: str, recipe: str, *sides: int, **how: Any) -> Model:
    """For an export whose input has a fixed size."""
    return Model(name, made(file, recipe, **how), pictures, [(1, 3, *sides)], (3, *sides))


# Kernels may be tuned on these.
TUNED = {
    "Detection": [
        picture_model("YOLO11n", "yolo11n.onnx", "yolo", 640, 640),
        Model(
            "Faster R-CNN",
            made("faster-rcnn.onnx", "faster_rcnn"),
            photos,
            [(1, 3, 480, 640)],
            (3, 480, 640),
            tolerance=1e-3,
            compared=scores,
        ),
        replace(named("SSDlite"), compared=scores),
    ],
    "Segmentation": [
        named("U-Net"),
        picture_model("DeepLabV3", "deeplab.onnx", "deeplab", 512, 512),
    ],
    "OCR": [
        Model(
            "RapidOCR's detector",
            rapid_ocr("ocr-detector.onnx", "det"),
            images,
            [(1, 3, 640, 736)],
            (3, 640, 736),
            tolerance=1e-2,
        ),
        Model(
            "RapidOCR's reader",
            rapid_ocr("ocr-reader.onnx", "rec"),
            images,
            [(1, 3, 48, 320), (3, 3, 48, 500)],
            (3, 48, 320),
            tolerance=1e-3,
        ),
    ],
    "Speech": [
        named("whisper-tiny"),
        named("Piper"),
        Model(
            "Kokoro",
            from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
            utterance,
            [(1, 24)],
            (24,),
            compared=duration,
        ),
        Model(
            "Silero VAD",
            from_wheel("silero-vad.onnx", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
            sound_chunk,
            [(1, 576), (3, 576)],
            (576,),
        ),
    ],
    "Embeddings": [named("MiniLM")],
    "Classification": [named("ResNet-50")],
    "Quantised": [named("MiniLM, int8"), named("ResNet-50, QDQ")],
}

# Never profile these, or tune for them: they show what a model that we haven't met can expect.
HELD_OUT = {
    "Detection": [picture_model("DETR", "detr.onnx", "detr", 480, 640, dynamo=True)],
    "Segmentation": [picture_model("SegFormer-B0", "segformer.onnx", "segformer", 512, 512)],
    "Speech": [
        Model(
            "wav2vec2",
            made("wav2vec2.onnx", "wav2vec2"),
            pictures,
            [(1, 16000), (2, 9000)],
            (48000,),
            tolerance=1e-3,
        )
    ],
    "Embeddings": [picture_model("DINOv2-small", "dinov2.onnx", "dinov2", 224, 224, dynamo=True)],
    "Quantised": [
        Model(
            "DistilBERT, int8",
            quantised("distilbert-int8.onnx", made("distilbert-sst2.onnx", "sentiment")),
            padded,
            [(1, 64), (3, 33)],
            (64,),
            tolerance=0.1,
        )
    ],
}


def members(kinds: dict[str, list[Model]]) -> list[Model]:
    return [model for models in kinds.values() for model in models]


CORPUS = members(TUNED) + members(HELD_OUT)
ALL_MODELS = list({model.name: model for model in MODELS + CORPUS}.values())


def any_named(name: str) -> Model:
    return named(name, ALL_MODELS)
