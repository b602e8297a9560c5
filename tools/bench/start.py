"""Times what probing adds to the start of a process, with the cache and without."""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

from binding import Session

MODEL = Path(__file__).parents[1] / "demo/lenet.onnx"
ROUNDS = 21


def open_once(build: Path, settings: dict[str, str]) -> tuple[float, float]:
    """Milliseconds to open a session, and to open a second one, which loads no library."""
    Session(build, MODEL, backends="reference")
    times = []
    for _ in range(2):
        start = time.perf_counter()
        session = Session(build, MODEL, **settings)
        times.append((time.perf_counter() - start) * 1000)
        del session
    return times[0], times[1]


def medians(build: Path, **settings: str) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [pool.apply(open_once, (build, settings)) for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    build = parser.parse_args().build
    with tempfile.TemporaryDirectory() as cache:
        first, _ = medians(build, cache_dir="")
        cached, loaded = medians(build, cache_dir=cache)
        bare, _ = medians(build, backends="reference")
    print(f"| Opening LeNet, median of {ROUNDS} new processes | Milliseconds | Target |")
    print(f"|---|---|---|\n| On `reference` alone, with no probe | {bare:.1f} | |")
    met = True
    for label, added, target in (
        ("A first start adds", first - bare, 300),
        ("A cached start adds", cached - bare, 5),
        ("The same, without the loading of oneDNN", loaded - bare, 5),
    ):
        met = met and added < target
        print(f"| {label} | {added:.1f} | {target}: {'met' if added < target else 'MISSED'} |")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
