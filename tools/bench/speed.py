"""Times Stepdown beside ONNX Runtime and OpenVINO, in interleaved rounds, against its targets."""

import argparse
import statistics
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

import stepdown
from engines import NAMES, Engine, load
from exports import FOLDER, is_trained
from models import GPT2, MINILM, OTHERS, TIMED, Feed, Model, named

TIE = 0.05


@dataclass
class Row:
    label: str
    rounds: list[list[float]]  # Milliseconds, by engine.

    def ratios(self, peer: int) -> list[float]:
        """The quartiles of our speed over the peer's."""
        pairs = zip(self.rounds[0], self.rounds[peer], strict=True)
        return statistics.quantiles(theirs / ours for ours, theirs in pairs)

    def text(self) -> str:
        cells = [f"{statistics.median(each):.4g}" for each in self.rounds]
        for low, ratio, high in map(self.ratios, range(1, len(self.rounds))):
            cells.append(
                f"{ratio:.2f} ({low:.2f} to {high:.2f}){', a tie' if abs(ratio - 1) < TIE else ''}"
            )
        return table_row(self.label, *cells)


def table_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*titles: str) -> None:
    print(f"\n{table_row(*titles)}\n{'|---' * len(titles)}|", flush=True)


def target(text: str, figure: float, met: bool) -> bool:
    print(f"- {text}: {figure:.2f}, {'met' if met else 'MISSED'}", flush=True)
    return met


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


def draw(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    _, axes = plt.subplots(figsize=(7, 1 + 0.3 * len(rows)), layout="constrained")
    for peer, shift in ((1, -0.2), (2, 0.2)):
        low, ratio, high = np.array([row.ratios(peer) for row in rows]).T
        axes.barh(
            np.arange(len(rows)) + shift,
            ratio,
            0.4,
            xerr=(ratio - low, high - ratio),
            label=NAMES[peer],
        )
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Stepdown's speed over the peer's, with quartiles")
    axes.legend(loc="lower right")
    plt.savefig(path, metadata={"Date": None, "Creator": None})


def steady(models: list[Model], rounds: int) -> bool:
    heading("Milliseconds", *NAMES, *(f"Speed over {name}'s (quartiles)" for name in NAMES[1:]))
    rows = []
    for model, batch, threads in product(models, (1, 8), (1, 2)):
        rows.append(timed_row(model, batch, threads, rounds))
        print(rows[-1].text(), flush=True)
    draw(rows, FOLDER.parent / "speed.svg")
    over_first = [row.ratios(1)[1] for row in rows]
    mean = statistics.geometric_mean(over_first)
    over_best = statistics.geometric_mean(min(row.ratios(1)[1], row.ratios(2)[1]) for row in rows)
    print("\nThe chart is build/speed.svg.\n")
    return all(
        [
            target("Geometric mean over ONNX Runtime, 1.2 or more", mean, mean >= 1.2),
            target("The lowest row, 1.0 or more", min(over_first), min(over_first) >= 1),
            target(
                "Geometric mean over each row's faster peer, 1.05 or more",
                over_best,
                over_best >= 1.05,
            ),
        ]
    )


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


def varied(feed: Feed, number: int) -> Feed:
    """Of the same shapes, but not the same data."""
    name, array = next(iter(feed.items()))
    return feed | {
        name: np.roll(array, 2 * number)
        if array.dtype.kind == "f"
        else array + (array > 0) * np.random.default_rng(number).integers(0, 9, array.shape)
    }


def others(models: list[Model], rounds: int) -> bool:
    """No input comes twice, so a shape that depends on data costs what it would in real use."""
    heading("Batch 1, milliseconds", *NAMES[:2], "Speed over ONNX Runtime's (quartiles)")
    ratios = []
    for model, threads in product(models, (1, 2)):
        feed = model.feed((1, *model.timed_item))
        options = {"generating": 80} if model is GPT2 else {}
        engines = [Engine(name, model.path, threads, feed, **options) for name in NAMES[:2]]
        count = max(1, int(150 / engines[1].times([feed]).result()[0]))
        row = Row(f"{model.name}, {threads} thread{'s' * (threads > 1)}", [[], []])
        for turn in range(rounds):
            feeds = [varied(feed, turn * count + i + 1) for i in range(count)]
            for i in np.roll(range(2), turn):
                row.rounds[i].append(statistics.mean(engines[i].times(feeds).result()))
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


def first_result(models: list[Model], _rounds: int) -> bool:
    heading("To the first result: milliseconds; peak MiB added", *NAMES)
    slowest = largest = 0.0
    for model in models:
        feed = model.feed((1, *model.timed_item))
        starts = [
            [
                (each.seconds_to_first * 1000, each.mebibytes)
                for each in (Engine(name, model.path, 2, feed) for name in NAMES)
            ]
            for _ in range(5)
        ]
        medians = np.median(starts, axis=0)
        print(
            table_row(model.name, *(f"{time:.1f}; {memory:.0f}" for time, memory in medians)),
            flush=True,
        )
        slowest = max(slowest, medians[0, 0] / medians[1, 0])
        largest = max(largest, medians[0, 1] / medians[1, 1])
    print()
    return all(
        [
            target("The worst time over ONNX Runtime's, 0.6 or less", slowest, slowest <= 0.6),
            target("The worst memory over ONNX Runtime's, 1 or less", largest, largest <= 1),
        ]
    )


def main() -> int:
    all_parts = (steady, without_onednn, lengths, crowd, first_result, others)
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", type=named)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    onednn = next(each for each in stepdown.backends()["backends"] if each["name"] == "onednn")
    device = onednn["devices"][0]
    print(
        f"{device['name']}, {device['facts']}; oneDNN {device['libraries'][0]['version']}", end=""
    )
    print("".join(f"; {name} {load(name).__version__.split('-')[0]}" for name in NAMES[1:]))
    for model in arguments.models or TIMED + OTHERS * ("others" in arguments.only):
        if not is_trained(model.path):
            print(f"{model.name} has random weights.")
    met = [
        parts[name](arguments.models or (OTHERS if name == "others" else TIMED), arguments.rounds)
        for name in arguments.only
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
