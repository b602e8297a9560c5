"""Times what probing adds to the start of a process, with the cache and without."""

import multiprocessing
import statistics
import sys
import tempfile
import time

from models import LENET_FILE
from stepdown import Session

ROUNDS = 21


def open_once(settings: dict[str, str]) -> tuple[float, float]:
    """Milliseconds to open a session, and to open a second one, which loads no library."""
    Session(LENET_FILE, backends="reference")
    times = []
    for _ in range(2):
        start = time.perf_counter()
        session = Session(LENET_FILE, **settings)
        times.append((time.perf_counter() - start) * 1000)
        del session
    return times[0], times[1]


def medians(**settings: str) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [pool.apply(open_once, (settings,)) for _ in range(ROUNDS)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def main() -> int:
    with tempfile.TemporaryDirectory() as cache:
        first, _ = medians(cache_dir="")
        cached, loaded = medians(cache_dir=cache)
        bare, _ = medians(backends="reference")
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
