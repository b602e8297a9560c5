"""Times streams of requests in which no shape comes twice, beside ONNX Runtime."""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from engines import NAMES, Runner, load, open_model, peak_mebibytes, status_mebibytes
from models import Feed
from streams import STREAMS, WHISPER, Requests, Stream, many_shapes
from tables import heading, table_row, target

TURN = 10  # The requests that one engine serves before the other does.
MAX_SHARE_ADDED = 0.15
MAX_MILLISECONDS_ADDED = 2
MAX_GROWTH_MEBIBYTES = 2


class Server:
    """What lives in an engine's process: a session that is new, and its stream."""

    run: Runner
    requests: Requests
    feed: Feed | None
    mebibytes_before: float

    @classmethod
    def start(cls, engine: str, path: Path, threads: int, stream: int | None, exact: bool) -> None:
        load(engine)
        cls.requests = many_shapes() if stream is None else STREAMS[stream].requests()
        cls.feed = next(cls.requests)
        cls.mebibytes_before = peak_mebibytes()
        cls.run = open_model(engine, path, threads, exact=exact)

    @classmethod
    def serve(cls, count: int, repeats: int = 1) -> tuple[list[list[float]], Any]:
        """The milliseconds of each run of each request, and the last one's first output."""
        time.sleep(0.06)  # For the other engine's threads to stop spinning.
        times: list[list[float]] = []
        outputs: list[Any] = [None]
        while cls.feed is not None and len(times) < count:
            times.append([])
            for _ in range(repeats):
                start = time.perf_counter()
                outputs = cls.run(cls.feed)
                times[-1].append((time.perf_counter() - start) * 1000)
            try:
                cls.feed = cls.requests.send(outputs)
            except StopIteration:
                cls.feed = None
        return times, outputs[0]

    @classmethod
    def mebibytes_added(cls) -> float:
        return peak_mebibytes() - cls.mebibytes_before


class Process:
    def __init__(
        self, engine: str, path: Path, threads: int, stream: Stream | None, *, exact: bool = False
    ) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.call(Server.start, engine, path, threads, stream and STREAMS.index(stream), exact)

    def __del__(self) -> None:
        self.pool.shutdown()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self.pool.submit(function, *arguments).result()


def race(stream: Stream, threads: int) -> tuple[list[float], list[float]]:
    """Each engine's mean milliseconds, and its peak MiB.

    The first request is left out of the mean: Stepdown reads the weights then, and ONNX Runtime
    when it opens the model. `tools/dev bench --only first_result` compares those.
    """
    engines = [Process(name, stream.fetch(), threads, stream) for name in NAMES[:2]]
    judge = Process("ONNX Runtime", stream.fetch(), threads, stream, exact=True)
    times: list[list[list[float]]] = [[], []]
    for turn in range(sys.maxsize):
        results = {}
        for i in np.roll(range(2), turn):
            served, results[i] = engines[i].call(Server.serve, TURN)
            times[i] += served
        if results[0] is None:
            break
        _, wanted = judge.call(Server.serve, TURN)
        if not np.abs(results[0] - wanted).max() <= stream.tolerance * np.abs(wanted).max():
            raise SystemExit(f"Stepdown and ONNX Runtime disagree on {stream.name}.")
    means = [float(np.mean(each[1:])) for each in times]
    return means, [each.call(Server.mebibytes_added) for each in engines]


def speed(streams: list[Stream], threads: int) -> bool:
    heading("Milliseconds a request; peak MiB added", *NAMES[:2], "Speed ratio", "Memory ratio")
    speeds, memories = [], []
    for stream in streams:
        means, peaks = race(stream, threads)
        speeds.append(means[1] / means[0])
        memories.append(peaks[0] / peaks[1])
        cells = (f"{mean:.1f}; {peak:.0f}" for mean, peak in zip(means, peaks, strict=True))
        print(
            table_row(stream.name, *cells, f"{speeds[-1]:.2f}", f"{memories[-1]:.2f}"), flush=True
        )
    print()
    return all(
        [
            target(
                "The lowest speed over ONNX Runtime's, 1 or more", min(speeds), min(speeds) >= 1
            ),
            target("The most memory over its, 1 or less", max(memories), max(memories) <= 1),
        ]
    )


def new_shapes(streams: list[Stream], threads: int) -> bool:
    """Each request is run twice: with a shape never seen, and then warm."""
    heading("Median milliseconds", "Warm", "Added by a new shape", "Share")
    worst = -np.inf
    for stream in streams:
        ours = Process(NAMES[0], stream.fetch(), threads, stream)
        times, _ = ours.call(Server.serve, sys.maxsize, 2)
        warm = statistics.median(again for _, again in times)
        added = statistics.median(first - again for first, again in times)
        print(
            table_row(stream.name, f"{warm:.1f}", f"{added:.2f}", f"{added / warm:.0%}"), flush=True
        )
        worst = max(worst, added / max(MAX_SHARE_ADDED * warm, MAX_MILLISECONDS_ADDED))
    print()
    return target("The most added, over 15% or 2 ms, below 1", worst, worst < 1)


def growth(_streams: list[Stream], threads: int) -> bool:
    heading("Shapes of whisper-tiny's decoder", "Mean resident MiB")
    ours = Process(NAMES[0], WHISPER.fetch(), threads, None)
    sizes = []
    for thousand in range(1, 11):
        samples = []  # Each includes the arrays of one request, whose size varies.
        for _ in range(10):
            ours.call(Server.serve, 100)
            samples.append(ours.call(status_mebibytes, "VmRSS"))
        sizes.append(statistics.mean(samples))
        print(table_row(f"{thousand},000", f"{sizes[-1]:.1f}"), flush=True)
    print()
    grown = sizes[-1] - sizes[0]
    return target(
        "MiB added after the first thousand, under 2", grown, grown < MAX_GROWTH_MEBIBYTES
    )


def main() -> int:
    parts = {part.__name__: part for part in (speed, new_shapes, growth)}
    by_name = {stream.name: stream for stream in STREAMS}
    parser = argparse.ArgumentParser(prog="tools/dev bench shapes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--streams", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    streams = [by_name[name] for name in arguments.streams]
    met = [parts[name](streams, arguments.threads) for name in arguments.only]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
