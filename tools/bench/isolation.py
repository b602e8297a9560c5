"""Times ResNet-50 in a worker process beside the same in the host, in interleaved rounds."""

import argparse
import statistics
import sys
import time
from pathlib import Path

from binding import Session
from models import RESNET50, batches
from speed import milliseconds

ROUNDS = 60
TARGET = 1.03


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build
    path = RESNET50.fetch(build / "models")
    print(
        "| Batch | Threads | In the host | Isolated | Time ratio (quartiles) |\n|---|---|---|---|---|"
    )
    met = True
    for shape, threads in ((shape, threads) for shape in batches(1, 8) for threads in (1, 2)):
        feed = RESNET50.feed(shape)
        sessions = [
            Session(build, path, backends="onednn", threads=threads, isolate=isolate)
            for isolate in ("off", "on")
        ]
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS // shape[0] + 8):
            for session, own in zip(sessions, times, strict=True):
                time.sleep(0.03)  # For the other's threads to stop spinning.
                own.append(
                    statistics.median([milliseconds(session.run, feed) for _ in range(4)][1:])
                )
        low, ratio, high = statistics.quantiles(b / a for a, b in zip(*times, strict=True))
        met = met and ratio < TARGET
        here, apart = map(statistics.median, times)
        print(
            f"| {shape[0]} | {threads} | {here:.1f} | {apart:.1f} | {ratio:.3f} ({low:.3f} to {high:.3f}) |",
            flush=True,
        )
    print(f"\nUnder {TARGET}: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
