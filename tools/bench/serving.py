"""Times five architectures in what the corpus leaves out: batches, lengths, crowds and `simd`."""

import argparse
import statistics
import sys
from itertools import product

import numpy as np

from engines import NAMES, Engine, versions
from models import MINILM, TIMED, Feed, Model, named
from tables import Row, heading, table_row, target


def label_of(model: Model, batch: int, threads: int) -> str:
    return f"{model.name}, batch {batch}, {threads} thread{'s' * (threads > 1)}"


def interleaved_rounds(engines: list[Engine], feed: Feed, rounds: int) -> list[list[float]]:
    """Each engine's median milliseconds in each round, after one round to warm up."""
    medians: list[list[float]] = [[] for _ in engines]
    for turn in range(rounds + 1):
        for i in np.roll(range(len(engines)), turn):
            medians[i].append(statistics.median(engines[i].times([feed], 0.12).result()))
    return [each[1:] for each in medians]


def timed_row(model: Model, batch: int, threads: int, rounds: int) -> Row:
    feed = model.feed((batch, *model.timed_item))
    engines = [Engine(name, model.path, threads, feed) for name in NAMES]
    for name, engine in zip(NAMES, engines, strict=True):
        wanted = engines[1].result[0]
        if not np.abs(engine.result[0] - wanted).max() <= 1e-4 * np.abs(wanted).max():
            raise SystemExit(f"{name} and ONNX Runtime disagree on {model.name}.")
    return Row(label_of(model, batch, threads), interleaved_rounds(engines, feed, rounds))


def batches(models: list[Model], rounds: int) -> bool:
    heading("Milliseconds", *NAMES, *(f"Speed over {name}'s (quartiles)" for name in NAMES[1:]))
    rows = []
    for model, batch, threads in product(models, (1, 8), (1, 2)):
        rows.append(timed_row(model, batch, threads, rounds))
        print(rows[-1].text(), flush=True)
    over_best = [min(row.ratios(1)[1], row.ratios(2)[1]) for row in rows]
    mean = statistics.geometric_mean(over_best)
    print()
    return target("Geometric mean over each row's faster peer, 1.05 or more", mean, mean >= 1.05)


def without_onednn(models: list[Model], rounds: int) -> bool:
    """What it costs to step down from `onednn` to `simd`."""
    backends = ("simd", "onednn")
    heading("Milliseconds", *backends, "Speed of simd over onednn's (quartiles)")
    ratios = []
    for model, batch, threads in product(models, (1, 8), (1, 2)):
        feed = model.feed((batch, *model.timed_item))
        engines = [
            Engine("Stepdown", model.path, threads, feed, backends=name) for name in backends
        ]
        row = Row(label_of(model, batch, threads), interleaved_rounds(engines, feed, rounds))
        print(row.text(), flush=True)
        ratios.append(row.ratios(1)[1])
    print()
    return target("The lowest row, 0.9 or more", min(ratios), min(ratios) >= 0.9)


def lengths(_models: list[Model], _rounds: int) -> bool:
    feeds = [MINILM.feed((1, int(size))) for size in np.random.default_rng(1).integers(5, 257, 300)]
    heading("300 MiniLM requests of 5 to 256 tokens, seconds", *NAMES)
    least = np.inf
    for threads in (1, 2):
        engines = [
            Engine(
                name,
                MINILM.path,
                threads,
                MINILM.feed((1, 4)),
                **({"varying": True} if name == "OpenVINO" else {}),
            )
            for name in NAMES
        ]
        turns = [
            [sum(each.times(feeds[at : at + 20]).result()) for each in engines]
            for at in range(0, 300, 20)
        ]
        totals = np.sum(turns, axis=0) / 1000
        print(
            table_row(f"{threads} thread{'s' * (threads > 1)}", *(f"{each:.2f}" for each in totals))
        )
        least = min(least, totals[1:].min() / totals[0])
    print()
    return target("Speed over the faster peer's, above 1", least, least > 1)


def throughput(engines: list[Engine], feed: Feed) -> float:
    futures = [each.times([feed], 1) for each in engines]
    return sum(1 / statistics.mean(each.result()) for each in futures)


def crowd(models: list[Model], _rounds: int) -> bool:
    """With default settings, so that each process takes all the cores for its own."""
    heading("Four processes together, over one alone", "Stepdown")
    shares = []
    for model in models:
        feed = model.feed((1, *model.timed_item))
        engines = [Engine("Stepdown", model.path, None, feed) for _ in range(4)]
        shares.append(
            statistics.median(
                throughput(engines, feed) / throughput(engines[:1], feed) for _ in range(3)
            )
        )
        print(table_row(model.name, f"{shares[-1]:.2f}"), flush=True)
    print()
    return target("The lowest, 0.7 or more", min(shares), min(shares) >= 0.7)


def main() -> int:
    all_parts = (batches, without_onednn, lengths, crowd)
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(prog="tools/dev bench serving", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", type=named)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    print(versions())
    met = [parts[name](arguments.models or TIMED, arguments.rounds) for name in arguments.only]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
