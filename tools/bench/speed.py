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
ROUNDS = 7
RESNET_TARGET = 0.9

Runner = Callable[[Feed], object]
Measure = Callable[[Runner, Model, list[Shape]], float]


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


def latency(run: Runner, model: Model, shapes: list[Shape]) -> float:
    feed = model.feed(shapes[0])
    warm = min(milliseconds(run, feed) for _ in range(2))
    return statistics.median(milliseconds(run, feed) for _ in range(max(3, int(1000 / warm))))


def new_shape_cost(run: Runner, model: Model, shapes: list[Shape]) -> float:
    """How much longer the first run of a shape takes than later ones, in a session in use."""
    run(model.feed(shapes[0]))
    times = [[milliseconds(run, feed) for _ in range(4)] for feed in map(model.feed, shapes[1:])]
    return statistics.median(first - statistics.median(later) for first, *later in times)


def one_round(
    measure: Measure, engine: str, build: Path, name: str, shapes: list[Shape], threads: int
) -> float:
    model = next(model for model in MODELS if model.name == name)
    return measure(
        open_engine(engine, build, model.fetch(build / "models"), threads), model, shapes
    )


def rounds(
    measure: Measure, build: Path, model: Model, shapes: list[Shape], threads: int, count: int
) -> list[list[float]]:
    model.fetch(build / "models")
    results: list[list[float]] = [[] for _ in ENGINES]
    for _ in range(count):
        for engine, times in zip(ENGINES, results, strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(one_round, measure, engine, build, model.name, shapes, threads)
                times.append(job.result())
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build

    print(f"ONNX Runtime {onnxruntime.__version__}; median of {ROUNDS} rounds, in milliseconds\n")
    print("| Model | Input | Threads | Stepdown | ONNX Runtime | Speed ratio (range) |")
    print("|---|---|---|---|---|---|")
    met = True
    for model, shapes in ((RESNET50, batches(1, 8)), (MINILM, [(1, 128), (8, 128)])):
        for shape, threads in ((shape, threads) for shape in shapes for threads in (1, 2)):
            ours, theirs = rounds(latency, build, model, [shape], threads, ROUNDS)
            ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
            ratio = statistics.median(ratios)
            met = met and (model is not RESNET50 or ratio >= RESNET_TARGET)
            print(
                f"| {model.name} | {'x'.join(map(str, shape))} | {threads} "
                f"| {statistics.median(ours):.1f} | {statistics.median(theirs):.1f} "
                f"| {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
                flush=True,
            )

    print("\n| A new shape adds, on 2 threads | Stepdown | ONNX Runtime |\n|---|---|---|")
    lengths: list[Shape] = [(1, tokens) for tokens in range(128, 4, -3)]
    for label, model, shapes in (
        ("MiniLM, a new length", MINILM, lengths),
        ("ResNet-50, a new batch size", RESNET50, batches(1, 2, 3, 4)),
    ):
        costs = rounds(new_shape_cost, build, model, shapes, 2, 3)
        print(f"| {label} |", *(f"{statistics.median(each):.1f} |" for each in costs), flush=True)
    print(f"\nResNet-50 at {RESNET_TARGET} times the peer's speed: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
