"""Times models of one op beside ONNX Runtime, on one thread. None may take twice as long.

Name ops, or families of ops_cases.py, to run only those: `tools/dev bench ops TopK pooling`.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean

import numpy as np

from engines import load
from ops_case import Array, Case, Feed, to_channels_first, to_channels_last
from ops_cases import FAMILIES

TARGET = 2
MIN_ROUNDS = 3

Run = Callable[[], list[Array]]


def open_theirs(case: Case) -> Run:
    """Always in rows, which is the layout that its ops have."""
    settings = load("ONNX Runtime").SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 3
    feed = case.feed()
    session = load("ONNX Runtime").InferenceSession(
        case.model(feed), settings, providers=["CPUExecutionProvider"]
    )
    return lambda: list(session.run(None, feed))


def open_ours(case: Case, backend: str, expected: Sequence[Array]) -> Run:
    feed: Feed = case.feed()
    rank = next(iter(feed.values())).ndim
    turned = []
    if case.channels_last:
        images = feed | {f"y{i}": each for i, each in enumerate(expected)}
        turned = [name for name, each in images.items() if each.ndim == rank]
        if case.name == "GridSample":
            turned.remove("x1")  # A grid has no channels.
    for name in feed.keys() & turned:
        feed[name] = np.ascontiguousarray(feed[name].transpose(to_channels_last(rank)))
    session = load("Stepdown").Session(case.model(feed, turned, rank), backends=backend, threads=1)
    return lambda: [
        each.transpose(to_channels_first(rank)) if name in turned else each
        for name, each in session.run(feed).items()
    ]


def agrees(got: Array, expected: Array, tolerance: float | None) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if tolerance is None or expected.size == 0:
        return True
    if expected.dtype == np.float16:
        tolerance = max(tolerance, 4e-3)
    wanted = expected.astype("f8")
    allowed = tolerance * np.abs(wanted).max()
    if expected.dtype.kind != "f" and allowed > 0 and tolerance < 1e-3:
        allowed = 0  # Integers are exact, unless the case allows a step of rounding.
    return bool(np.all(np.abs(got.astype("f8") - wanted) <= allowed))


def least_milliseconds(runs: Sequence[Run], seconds: float) -> list[float]:
    """In turns, so that a busy machine slows each alike. Each runs twice, to warm the cache."""
    least = [float("inf")] * len(runs)
    end = time.perf_counter() + seconds
    rounds = 0
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        for i, run in enumerate(runs):
            for _ in range(2):
                start = time.perf_counter()
                run()
                least[i] = min(least[i], (time.perf_counter() - start) * 1000)
        rounds += 1
    return least


def measure(case: Case, backend: str, seconds: float) -> tuple[float, bool]:
    """Prints a row, and returns the ratio of the times and whether the answers agree."""
    theirs = open_theirs(case)
    expected = theirs()
    ours = open_ours(case, backend, expected)
    try:
        got = ours()
    except load("Stepdown").Error as error:
        print(f"| {case.name} | {case.description()} | | | | WRONG: {error} |", flush=True)
        return 1, False
    is_right = all(agrees(*pair, case.tolerance) for pair in zip(got, expected, strict=True))
    our_time, their_time = least_milliseconds([ours, theirs], seconds)
    ratio = our_time / their_time
    verdict = "WRONG" if not is_right else "slow" if ratio > TARGET else ""
    times = f"{our_time:.3f} | {their_time:.3f} | {ratio:.2f}"
    print(f"| {case.name} | {case.description()} | {times} | {verdict} |", flush=True)
    return ratio, is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="ops or families; all by default")
    parser.add_argument("--backend", default="onednn")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case")
    given = parser.parse_args()
    cases = [
        case
        for family in FAMILIES
        for case in family()
        if not given.names or case.name in given.names or family.__name__ in given.names
    ]
    if not cases:
        parser.error(f"no case is of {' or '.join(given.names)}")

    print("| Op | Case | Stepdown, ms | ONNX Runtime, ms | Time ratio | |")
    print("|---|---|---|---|---|---|")
    results = [measure(case, given.backend, given.seconds) for case in cases]
    ratios = [ratio for ratio, _ in results]
    slow = sum(ratio > TARGET for ratio in ratios)
    wrong = sum(not is_right for _, is_right in results)
    print(
        f"\n{len(cases)} cases: geometric mean {geometric_mean(ratios):.2f}, most {max(ratios):.1f}"
    )
    print(f"The same answers: {f'MISSED by {wrong}' if wrong else 'met'}")
    print(f"At most {TARGET}: {f'MISSED by {slow}' if slow else 'met'}")
    return 1 if slow or wrong else 0


if __name__ == "__main__":
    sys.exit(main())
