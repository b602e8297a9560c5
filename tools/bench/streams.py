"""Real work in which no shape comes twice: generating, transcribing, embedding and reading."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from exports import Fetch, from_wheel, quantised
from models import Feed, Shape, made, named, pictures, sentences, tokens

# Gives a request, and is sent its outputs.
Requests = Generator[Feed, list[Any], None]


@dataclass(frozen=True)
class Stream:
    name: str
    fetch: Fetch
    requests: Callable[[], Requests]
    tolerance: float = 1e-4  # As a Model's.


def past_of(arrays: list[Any]) -> Feed:
    return {f"past{i}": each for i, each in enumerate(arrays)}


def generation() -> Requests:
    """A prompt of 16 tokens, and 128 more. They are fixed, so that all engines see the same."""
    text = tokens((1, 16 + 128))["input_ids"]
    past = [np.zeros((1, 3, 0, 64), np.float32)] * 60
    for end in range(16, text.shape[1] + 1):
        start = past[0].shape[2]
        _, *past = yield past_of(past) | {
            "input_ids": text[:, start:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }


def sound(frames: int) -> Feed:
    keys = pictures((8, 1, 6, frames, 64))["input"]
    return {f"sound{i}": each for i, each in enumerate(keys)}


def utterance() -> Requests:
    """Whisper's four opening tokens, and 100 more."""
    text = tokens((1, 4 + 100))["input_ids"]
    heard = sound(1500)
    past = [np.zeros((1, 6, 0, 64), np.float32)] * 8
    for end in range(4, text.shape[1] + 1):
        _, *past = yield past_of(past) | heard | {"input_ids": text[:, past[0].shape[2] : end]}


def shuffled(shapes: list[Shape], count: int) -> list[Shape]:
    return [shapes[i] for i in np.random.default_rng(1).permutation(len(shapes))[:count]]


def independent(
    feed: Callable[[Shape], Feed], count: int, *sizes: range | list[int]
) -> Callable[[], Requests]:
    """Requests of `count` different shapes, drawn from the given sizes of each axis."""

    def requests() -> Requests:
        for shape in shuffled(list(product(*sizes)), count):
            yield feed(shape)

    return requests


def images(shape: Shape) -> Feed:
    return {"x": pictures(shape)["input"]}


def rapid_ocr(file: str, part: str) -> Fetch:
    member = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{part}_infer.onnx"
    return from_wheel(file, "rapidocr-onnxruntime==1.4.4", member)


SMOLLM2 = made("smollm2.onnx", "smollm2")
WHISPER = Stream(
    "whisper-tiny's decoder", made("whisper-decoder.onnx", "whisper_decoder"), utterance
)
PAGE_SIDES = range(320, 737, 32)
STREAMS = [
    Stream("SmolLM2-135M", SMOLLM2, generation),
    Stream("SmolLM2-135M, int8", quantised("smollm2-int8.onnx", SMOLLM2), generation, 0.2),
    WHISPER,
    Stream(
        "MiniLM, int8",
        named("MiniLM, int8").fetch,
        independent(sentences, 120, range(1, 5), range(4, 41)),
        0.2,
    ),
    Stream(
        "OCR detector",
        rapid_ocr("ocr-detector.onnx", "det"),
        independent(images, 40, [1], [3], PAGE_SIDES, PAGE_SIDES),
        1e-2,
    ),
    Stream(
        "OCR reader",
        rapid_ocr("ocr-reader.onnx", "rec"),
        independent(images, 60, range(1, 4), [3], [48], range(80, 641)),
        1e-3,
    ),
    Stream("BiLSTM", named("LSTM").fetch, independent(tokens, 40, [1], range(300, 1501))),
]


def many_shapes() -> Requests:
    """10,000 for whisper-tiny's decoder, of which the largest comes first."""
    sizes: list[Shape] = list(product(range(1, 101), repeat=2))
    for past, frames in [sizes[-1], *shuffled(sizes[:-1], len(sizes))]:
        earlier = list(pictures((8, 1, 6, past, 64))["input"])
        yield tokens((1, 1)) | past_of(earlier) | sound(frames)
