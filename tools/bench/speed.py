"""Times Stepdown beside ONNX Runtime: one process per engine, in interleaved rounds."""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnxruntime

from binding import Session
from models import MINILM, MODELS, RESNET50, Feed, Model, Shape, batches

ENGINES = ("Stepdown", "ONNX Runtime")
ROUNDS = 15
RESNET_TARGET = 0.9

Runner = Callable[[Feed], object]


def open_engine(engine: str, build: Path, path: Path, threads: int) -> Runner:
    if engine == "Stepdown":
        return Session(build, path, backends="onednn", threads=threads).run
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def milliseconds(run: Runner, feed: Feed) -> float:
    start = time.perf_counter()
    run(feed)
    return (time.perf_counter() - start) * 1000


class Engine:
    """Lives in a process of its own."""

    run: Runner
    model: Model

    @classmethod
    def open(cls, engine: str, build: Path, name: str, threads: int) -> None:
        cls.model = next(model for model in MODELS if model.name == name)
        cls.run = open_engine(engine, build, cls.model.fetch(build / "models"), threads)

    @classmethod
    def times(cls, shape: Shape, count: int) -> list[float]:
        feed = cls.model.feed(shape)
        time.sleep(0.1)  # For the other engine's threads to stop spinning.
        return [milliseconds(cls.run, feed) for _ in range(count)]


def alternate(
    build: Path, model: Model, threads: int, shapes: list[Shape], count: int
) -> list[list[list[float]]]:
    """For each engine and shape, the times of `count` runs. The engines take turns."""
    model.fetch(build / "models")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as theirs:
        for process, engine in zip((ours, theirs), ENGINES, strict=True):
            process.submit(Engine.open, engine, build, model.name, threads).result()
        turns = [
            [process.submit(Engine.times, shape, count).result() for process in (ours, theirs)]
            for shape in shapes
        ]
    return [list(engine) for engine in zip(*turns, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build

    print(f"ONNX Runtime {onnxruntime.__version__}; median of {ROUNDS} rounds, in milliseconds\n")
    print("| Model | Input | Threads | Stepdown | ONNX Runtime | Speed ratio (quartiles) |")
    print("|---|---|---|---|---|---|")
    met = True
    for model, shapes in ((RESNET50, batches(1, 8)), (MINILM, [(1, 128), (8, 128)])):
        for shape, threads in ((shape, threads) for shape in shapes for threads in (1, 2)):
            turns = alternate(build, model, threads, [shape] * ROUNDS, 1 + max(2, 8 // shape[0]))
            ours, theirs = ([statistics.median(runs[1:]) for runs in each] for each in turns)
            ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
            low, ratio, high = statistics.quantiles(ratios)
            met = met and (model is not RESNET50 or ratio >= RESNET_TARGET)
            print(
                f"| {model.name} | {'x'.join(map(str, shape))} | {threads} "
                f"| {statistics.median(ours):.1f} | {statistics.median(theirs):.1f} "
                f"| {ratio:.2f} ({low:.2f} to {high:.2f}) |",
                flush=True,
            )

    print("\n| A new shape adds, on 2 threads | Stepdown | ONNX Runtime |\n|---|---|---|")
    lengths: list[Shape] = [(1, tokens) for tokens in range(128, 4, -3)]
    for label, model, shapes in (
        ("MiniLM, a new length", MINILM, lengths),
        ("ResNet-50, a new batch size", RESNET50, batches(1, 2, 3, 4, 5, 6)),
    ):
        # How much longer a shape's first run takes than later ones, in a session that is in use.
        costs = [
            [first - statistics.median(later) for first, *later in turns[1:]]
            for turns in alternate(build, model, 2, shapes, 4)
        ]
        print(f"| {label} |", *(f"{statistics.median(each):.1f} |" for each in costs), flush=True)
    print(f"\nResNet-50 at {RESNET_TARGET} times the peer's speed: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
